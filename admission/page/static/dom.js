// The only way that text gets into the page: as text nodes, with whatever is invisible spelt out.

// Controls and format characters, but for tab, newline and the two joiners that scripts and emoji need.
const ACTIVE = /(?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

function spelt(character) {
  const code = character.codePointAt(0);
  if (character === "\r") return "\\r";
  const [prefix, digits] = code < 0x100 ? ["\\x", 2] : code < 0x10000 ? ["\\u", 4] : ["\\U", 8];
  return prefix + code.toString(16).padStart(digits, "0");
}

export const inert = (text) => String(text).replaceAll("\r\n", "\n").replace(ACTIVE, spelt);

// A shell tells apart what the eye cannot: a no-break space from a space, or CR LF from a newline.
const UNSEEN = /(?![\t\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/** An operation, with nothing left in it that takes no ink or passes for a space. */
export const exact = (text) => text.replace(UNSEEN, spelt);

export const byId = (id) => document.getElementById(id);

const present = (value) => value != null && value !== false && value !== "";

const nodes = (content) =>
  content.flat(Infinity).filter(present).map((each) => (each instanceof Node ? each : inert(each)));

/** `element("p.note", {title: "…", onclick}, ...content)`. The attributes may be left out. */
export function element(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  if (content[0]?.constructor === Object) set(made, content.shift());
  made.append(...nodes(content));
  return made;
}

export function set(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) target.addEventListener(name.slice(2), value);
    else if (value == null) target.removeAttribute(name);
    else if (target.getAttribute(name) !== inert(value)) target.setAttribute(name, inert(value));
  }
}

/** Replace only the children that differ, so that a selection or the focus outlives a redraw. */
export function fill(target, ...content) {
  const old = [...target.childNodes];
  const wanted = nodes(content).map((each) => (each instanceof Node ? each : new Text(each)));
  arrange(target, wanted.map((node, index) => (old[index]?.isEqualNode(node) ? old[index] : node)));
}

/** Make `wanted` the children of `target`, without moving those that are already in place. */
export function arrange(target, wanted) {
  const kept = new Set(wanted);
  for (const node of [...target.childNodes]) if (!kept.has(node)) node.remove();
  let next = target.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else target.insertBefore(node, next);
  }
}

/** One of our own sentences, with its `commands` set as code. */
export const sentence = (text) =>
  text.split("`").map((part, index) => (index % 2 ? element("code", part) : part));

/** The content of a `dl`, from an object. What is absent is left out. */
export const facts = (named) =>
  Object.entries(named)
    .filter(([, value]) => nodes([value]).length)
    .map(([name, value]) => element("div", element("dt", name), element("dd", value)));

/** Keeps a box scrolled to its end, as it fills or shrinks, unless the reader has scrolled up. */
export class Pin {
  held = true;
  #top = 0;

  constructor(box, signal) {
    this.box = box;
    const resized = new ResizeObserver(() => this.keep());
    resized.observe(box);
    signal.addEventListener("abort", () => resized.disconnect());
    box.addEventListener("scroll", () => this.#scrolled(), { signal });
  }

  keep() {
    if (!this.held) return;
    this.box.scrollTop = this.box.scrollHeight;
    this.#top = this.box.scrollTop;
  }

  #scrolled() {
    const { scrollHeight, scrollTop, clientHeight } = this.box;
    this.held = scrollHeight - scrollTop - clientHeight < 8 || (this.held && scrollTop >= this.#top);
    this.#top = scrollTop;
  }
}

let toastTimer;

export function toast(text) {
  fill(byId("toast"), sentence(text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), 6000);
}
