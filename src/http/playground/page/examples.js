// Starting points, one for each thing that the playground is good at.

/**
 * @typedef {object} Example
 * @property {string} title
 * @property {string} about
 * @property {import("./server.js").Mode} mode
 * @property {string} prompt
 * @property {import("./form.js").Entries[]} sides
 */

/** @param {unknown} value */
const pretty = (value) => JSON.stringify(value, null, 2);

const BOOK = {
  type: "object",
  properties: { title: { type: "string" }, author: { type: "string" }, year: { type: "integer" } },
  required: ["title", "author", "year"],
  additionalProperties: false,
};

const WEATHER = {
  name: "get_weather",
  description: "The weather in a city right now",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};

/** @type {Example[]} */
export const EXAMPLES = [
  {
    title: "Cool against warm",
    about: "Two temperatures on one seed",
    mode: "chat",
    prompt: "Describe a lighthouse at night in two sentences.",
    sides: [{ temperature: "0.3" }, { temperature: "1" }],
  },
  {
    title: "Fit a pattern",
    about: "A date, held to a regex",
    mode: "chat",
    prompt: "The lease began on March 3rd, 2021. Write that date as YYYY-MM-DD.",
    sides: [
      { temperature: "0", constraint: "regex", "structured_outputs.regex": "[0-9]{4}-[0-9]{2}-[0-9]{2}" },
    ],
  },
  {
    title: "Fill a schema",
    about: "JSON that always parses",
    mode: "chat",
    prompt: "Name a famous novel, as JSON with its title, author and year.",
    sides: [{ temperature: "0.7", constraint: "json", "structured_outputs.json": pretty(BOOK) }],
  },
  {
    title: "Call a tool",
    about: "You play the tool's part",
    mode: "chat",
    prompt: "What is the weather like in Lisbon?",
    sides: [{ temperature: "0", tools: pretty([{ type: "function", function: WEATHER }]) }],
  },
  {
    title: "Curb repetition",
    about: "With and without a penalty",
    mode: "completion",
    prompt: "The old bridge was",
    sides: [
      { temperature: "0", max_tokens: "80" },
      { temperature: "0", max_tokens: "80", repetition_penalty: "1.3" },
    ],
  },
  {
    title: "Ban a phrase",
    about: "See what the model takes back",
    mode: "chat",
    prompt: "Describe a lighthouse at night in two sentences.",
    sides: [{ temperature: "0", banned_strings: "beacon\nguiding ships\ndark" }],
  },
  {
    title: "Break a loop",
    about: "Going on, against going back",
    mode: "completion",
    prompt: "The old bridge was",
    sides: [
      { temperature: "0", max_tokens: "160", on_loop: "continue" },
      { temperature: "0", max_tokens: "160", on_loop: "rewind" },
    ],
  },
  {
    title: "Heal a prompt",
    about: "One that ends inside a word",
    mode: "completion",
    prompt: "The capital of France is Par",
    sides: [
      { temperature: "0", max_tokens: "12" },
      { temperature: "0", max_tokens: "12", token_healing: true },
    ],
  },
  {
    title: "Score a text",
    about: "Which words surprise the model?",
    mode: "completion",
    prompt: "The quick brown fox jumps over the lazy accountant.",
    sides: [{ echo: true, max_tokens: "0" }],
  },
];
