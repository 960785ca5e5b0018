// How a control's text becomes a request's value.

/**
 * The value that a control's text stands for. Throws if it stands for none.
 * @param {import("./controls.js").Control} control
 * @param {string} text
 * @returns {unknown}
 */
export function parse({ kind, field }, text) {
  if (kind === "json") return parseJson(text);
  if (kind === "number") return parseNumber(text);
  if (kind === "whole") return parseWhole(text);
  if (kind === "ids") return (text.match(/[^\s,]+/g) ?? []).map(parseWhole);
  if (kind === "lines") return (text.match(/[^\n]+/g) ?? []).map((line) => line.replaceAll("\\n", "\n"));
  const namesTool = field === "tool_choice" && !["auto", "none", "required"].includes(text);
  return namesTool ? { type: "function", function: { name: text } } : text;
}

/** @param {string} text */
function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    const place = /line \d+ column \d+/.exec(String(error))?.[0].replace(" column", ", column");
    throw new Error(`this is not valid JSON${place ? `, at ${place}` : ""}`);
  }
}

/** @param {string} text */
function parseNumber(text) {
  const value = Number(text);
  if (text.trim() === "" || !Number.isFinite(value)) throw new Error(`"${text}" is not a number`);
  if (Math.abs(value) > Number.MAX_SAFE_INTEGER)
    throw new Error(`${text} is too large for a browser to send`);
  return value;
}

/** @param {string} text */
function parseWhole(text) {
  const value = parseNumber(text);
  if (!Number.isInteger(value)) throw new Error(`${text} is not a whole number`);
  return value;
}
