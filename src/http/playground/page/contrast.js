// The heading of one side of a comparison: every setting in which it differs from the other, in full.

import { create } from "./dom.js";

/** A longer value is folded away. */
const LONGEST = 100;

/**
 * @param {number} side
 * @param {object} own
 * @param {object} other
 */
export function heading(side, own, other) {
  const settings = differences("", own, other).map(([path, value]) => {
    const text = JSON.stringify(value) ?? "default";
    if (text.length <= LONGEST) return create("li", {}, `${path} ${text}`);
    return create("li", {}, create("details", {}, create("summary", {}, path), text));
  });
  const list = create(
    "ul",
    {},
    ...(settings.length > 0 ? settings : [create("li", {}, "the same settings")]),
  );
  return create("div", { className: "heading" }, create("b", {}, "AB"[side]), list);
}

/** @type {(path: string, own: any, other: any) => [string, unknown][]} */
function differences(path, own, other) {
  if (JSON.stringify(own) === JSON.stringify(other)) return [];
  const isShort = [own, other].every((value) => String(JSON.stringify(value)).length <= LONGEST);
  const areAlike = [own, other].every((value) => value instanceof Object);
  if (!areAlike || (isShort && Array.isArray(own))) return [[path, own]];
  const keys = Object.keys({ ...own, ...other }).sort();
  const inner = keys.flatMap((key) => differences(path ? `${path}.${key}` : key, own[key], other[key]));
  // The order of a schema's properties matters too.
  return inner.length > 0 || !path ? inner : [[path, own]];
}
