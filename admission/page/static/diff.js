// The diff tab: the child's patch, file by file.

import { call } from "./api.js";
import { element, fill, sentence } from "./dom.js";
import { counted, size, typed } from "./words.js";

export function diff(panel, signal) {
  let drawnFor;
  return async (child) => {
    const version = JSON.stringify([child.state, child.attempts.map((attempt) => attempt.checkpoints)]);
    if (version === drawnFor) return;
    try {
      fill(panel, patch(child, await call("diff", { name: child.ref }, { signal })));
      drawnFor = version;
    } catch (error) {
      signal.throwIfAborted();
      fill(panel, element("p.empty", sentence(error.message)));
    }
  };
}

function patch({ parent, name }, work) {
  const files = work.patch.split(/^(?=diff --git )(?<![\r\u2028\u2029])/m).filter(Boolean).map(parse);
  const notes = [
    work.partial && `Partial work: a checkpoint of attempt ${work.attempt}.`,
    work.unshown > 0 && `${size(work.unshown)} more is not shown. ${typed(parent, "diff", name)} has it.`,
    ...work.left_out,
  ];
  const total = (kind) => files.reduce((sum, file) => sum + file[kind], 0);
  return [
    element(
      "p.note",
      counted(files.length, "file"),
      tally({ added: total("added"), removed: total("removed") }),
      files.length > 0 && sentence(`Take it with ${typed(parent, "apply", name)}`),
    ),
    notes.filter(Boolean).map((note) => element("p.note", { "data-tone": "warn" }, sentence(note))),
    files.map((file) =>
      element(
        "details.file",
        { open: "" },
        element("summary", element("code", file.path), tally(file)),
        file.lines,
      ),
    ),
  ];
}

const tally = ({ added, removed }) =>
  element(
    "span.tally",
    element("span", { "data-tone": "good" }, `+${added}`),
    " ",
    element("span", { "data-tone": "bad" }, `−${removed}`),
  );

function parse(text) {
  const [heading, ...lines] = text.replace(/\n$/, "").split("\n");
  const paths = heading.slice("diff --git ".length);
  const file = { path: /^a\/(.*) b\/\1$/s.exec(paths)?.[1] ?? paths, added: 0, removed: 0, lines: [] };
  const add = (kind, before, after, line) =>
    file.lines.push(element(`div.line.${kind}`, { "data-before": before, "data-after": after }, line));
  let before, after;
  for (const line of lines) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      add("hunk", null, null, line);
    } else if (before === undefined) {
      if (!/^(index|---|\+\+\+) /.test(line)) add("hunk", null, null, line);
      if (line === "GIT binary patch") break;
    } else if (line[0] === "+") {
      add("added", null, after++, line);
      file.added++;
    } else if (line[0] === "-") {
      add("removed", before++, null, line);
      file.removed++;
    } else if (line[0] === "\\") {
      add("hunk", null, null, line);
    } else {
      add("same", before++, after++, line);
    }
  }
  return file;
}
