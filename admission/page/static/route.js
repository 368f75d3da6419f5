// What is on screen lives in the address, so that a reload, a bookmark and Back all keep it.

export const changes = new EventTarget();

export const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function go(values, { push = false } = {}) {
  const kept = Object.entries({ ...current(), attempt: null, ...values }).filter(([, value]) => value);
  history[push ? "pushState" : "replaceState"](null, "", `#${new URLSearchParams(kept)}`);
  changes.dispatchEvent(new Event("change"));
}

/** At this width the list and the child take turns. */
export const narrow = matchMedia("(width < 760px)");

addEventListener("hashchange", () => changes.dispatchEvent(new Event("change")));
