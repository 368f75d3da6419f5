// A bounded window on an output of any size, drawn as blocks of whole lines.

import { element } from "./dom.js";

export const WINDOW = 192 * 1024;
const BLOCK = 8 * 1024;
const NEWLINE = 10;

const insideCharacter = (byte) => (byte & 0xc0) === 0x80;

/** Pieces of at most a block, cut after a newline, or else between characters. */
function split(bytes) {
  const pieces = [];
  while (bytes.length > BLOCK) {
    let cut = bytes.lastIndexOf(NEWLINE, BLOCK - 1) + 1;
    if (!cut) for (cut = BLOCK; cut > BLOCK - 3 && insideCharacter(bytes[cut]); ) cut--;
    pieces.push(bytes.slice(0, cut));
    bytes = bytes.subarray(cut);
  }
  return bytes.length ? [...pieces, bytes.slice()] : pieces;
}

/** What follows a line that was cut at its start, or a character where lines are very long. */
function fromWholeLine(bytes) {
  const line = bytes.subarray(0, Math.min(BLOCK, bytes.length - 1)).indexOf(NEWLINE) + 1;
  return bytes.subarray(line || Math.max(0, bytes.subarray(0, 4).findIndex((byte) => !insideCharacter(byte))));
}

// As a stream, so that half a character at the end waits for its other half.
const decode = (bytes) => new TextDecoder().decode(bytes, { stream: true });

export class Scrollback {
  node = element("pre.output");
  start = 0;
  end = 0;
  #blocks = [];

  /** Show only `bytes`, which lie at `offset`, or as much of their end as fits. */
  reset(offset, bytes) {
    this.end = offset + bytes.length;
    bytes = bytes.subarray(-WINDOW);
    if (bytes.length < this.end) bytes = fromWholeLine(bytes);
    this.start = this.end - bytes.length;
    this.#blocks = split(bytes).map(block);
    this.node.replaceChildren(...this.#blocks.map((each) => each.node));
  }

  append(bytes) {
    this.end += bytes.length;
    const last = this.#blocks.pop();
    last?.node.remove(); // its last line may go on
    const added = split(new Uint8Array([...(last?.bytes ?? []), ...bytes])).map(block);
    this.node.append(...added.map((each) => each.node));
    this.#blocks.push(...added);
    while (this.end - this.start > WINDOW) this.start += drop(this.#blocks.shift());
  }

  prepend(bytes) {
    if (bytes.length < this.start) bytes = fromWholeLine(bytes);
    this.start -= bytes.length;
    const added = split(bytes).map(block);
    this.node.prepend(...added.map((each) => each.node));
    this.#blocks.unshift(...added);
    while (this.end - this.start > WINDOW) this.end -= drop(this.#blocks.pop());
  }
}

function block(bytes) {
  return { bytes, node: element("div", decode(bytes)) };
}

function drop({ bytes, node }) {
  node.remove();
  return bytes.length;
}
