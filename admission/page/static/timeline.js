// The timeline tab: a child's audit, with the words that the audit itself does not keep.

import { call } from "./api.js";
import { Pin, element, fill, sentence } from "./dom.js";
import { clock, pairs, tone, typed } from "./words.js";

const KEPT = 500;
const MESSAGES_A_CALL = 200;
const LONGEST = 2000;

export function timeline(panel, signal) {
  let events = [];
  let dropped = false;
  let lastMessage = 0;
  const said = new Map(); // by the cursor of the event that each came with
  const note = element("p.note");
  const list = element("ol.timeline");
  const pin = new Pin(panel, signal);
  panel.replaceChildren(note, list);

  return async (child, receipts) => {
    const known = events.at(-1);
    for (let more = true; more; ) {
      const after = events.at(-1)?.cursor ?? 0;
      const found = await call("events", { name: child.ref, after, limit: KEPT }, { signal });
      dropped ||= events.length + found.length > KEPT;
      events = [...events, ...found].slice(-KEPT);
      more = found.length === KEPT;
    }
    if (!events.length) return fill(note, "Its events are older than the audit keeps.");
    for (let more = true; more; ) {
      const after = Math.max(lastMessage, events[0].cursor - 1);
      const found = await call("messages", { name: child.ref, after, limit: MESSAGES_A_CALL }, { signal });
      for (const item of found) said.set((lastMessage = item.number), item.text);
      more = found.length === MESSAGES_A_CALL;
    }
    for (const cursor of said.keys()) if (cursor < events[0].cursor) said.delete(cursor);
    if (known === events.at(-1) && list.firstChild) return;

    const sent = new Map(receipts.map((receipt) => [receipt.number, receipt]));
    fill(note, dropped && sentence(`Earlier events are in ${typed(child.parent, "audit", child.name)}.`));
    fill(list, events.map((event) => line(event, said.get(event.cursor), sent.get(event.data.command))));
    pin.keep();
  };
}

function line(event, said, receipt) {
  const { kind, data } = event;
  // A command's line shows how it has fared, so each step of that needs no line of its own.
  if (kind === "receipt" && receipt) return null;
  const [label, colour] = heading(event);
  const text = said || (kind === "stop" ? null : receipt?.text) || data.operation;
  // The rest is shown as it is. These are ids, or have a better place.
  const { command, item, request, operation, approved, invitation_id, sha256, claims, url, ...rest } = data;
  return element(
    "li",
    { "data-tone": colour },
    clock(event.at),
    element("b", label.replaceAll("_", " ")),
    element(
      "div",
      text && element("p.said", text.length > LONGEST ? `${text.slice(0, LONGEST)}…` : text),
      element(
        "p.data",
        receipt && element("span", { "data-tone": tone(receipt.status) }, receipt.status, "  "),
        receipt?.note && `${receipt.note}  `,
        `by ${event.by}  `,
        pairs(rest),
      ),
    ),
  );
}

function heading({ kind, state, data }) {
  if (kind === "ended") return [state, tone(state)];
  if (kind === "resolved" && "approved" in data) return data.approved ? ["approved", "good"] : ["denied", "bad"];
  return [kind, { request: "warn", disconnected: "warn", refused: "bad", limit: "bad" }[kind] ?? "plain"];
}
