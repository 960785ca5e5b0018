// A request as a curl command or a Python program.

import { copyOnClick } from "./clipboard.js";
import { byId, Segments } from "./dom.js";
import { ROUTES } from "./server.js";

/** @import {Request} from "./server.js" */

const KEY_VARIABLE = "SCONCE_API_KEY";
/** The OpenAI SDK takes these as arguments, and all others in `extra_body`. */
const SDK_FIELDS =
  `model messages prompt suffix echo max_tokens temperature top_p n seed stop frequency_penalty
  presence_penalty logit_bias logprobs top_logprobs tools tool_choice parallel_tool_calls stream stream_options`.split(
    /\s+/,
  );

const dialog = byId("code", HTMLDialogElement);
const snippet = byId("snippet", HTMLTextAreaElement);
const copy = byId("copy", HTMLButtonElement);
const language = new Segments("language");

/**
 * @param {Request} request
 * @param {boolean} hasKey The code reads it from the environment, so that it is safe to share.
 */
export function showCode(request, hasKey) {
  language.element.onchange = () => render();
  const render = () => {
    snippet.value = (language.value === "curl" ? curl : python)(request, hasKey);
    copy.textContent = "Copy";
  };
  render();
  dialog.showModal();
}

/** @type {(request: Request, hasKey: boolean) => string} */
function curl({ mode, body }, hasKey) {
  /** @param {string} text */
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const lines = [`curl -N ${quote(new URL(ROUTES[mode], location.href).href)}`];
  if (hasKey) lines.push(`-H "Authorization: Bearer $${KEY_VARIABLE}"`);
  // On standard input, since an image is too long for an argument.
  lines.push("-H 'Content-Type: application/json'", "--data-binary @- <<'JSON'");
  return `${lines.join(" \\\n  ")}\n${JSON.stringify(body, null, 2)}\nJSON\n`;
}

/** @type {(request: Request, hasKey: boolean) => string} */
function python({ mode, body }, hasKey) {
  const fields = Object.entries(body).filter(([name]) => SDK_FIELDS.includes(name));
  const extra = Object.entries(body).filter(([name]) => !SDK_FIELDS.includes(name));
  if (extra.length > 0) fields.push(["extra_body", Object.fromEntries(extra)]);
  const text = mode === "completion" ? "text" : body.stream ? "delta.content" : "message.content";
  const printing = body.stream
    ? `for chunk in reply:\n    for choice in chunk.choices:\n        print(choice.${text} or "", end="", flush=True)`
    : `for choice in reply.choices:\n    print(choice.${text})`;
  const key = hasKey ? `os.environ["${KEY_VARIABLE}"]` : '"none"';
  return `${hasKey ? "import os\n\n" : ""}from openai import OpenAI

client = OpenAI(base_url=${literal(new URL("v1", location.href).href)}, api_key=${key})
reply = client.${mode === "chat" ? "chat." : ""}completions.create(
${fields.map(([name, value]) => `    ${name}=${literal(value)},\n`).join("")})
${printing}
`;
}

/** @type {(value: unknown) => string} */
function literal(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  const entries = Object.entries(value).map(([key, item]) => `${literal(key)}: ${literal(item)}`);
  return `{${entries.join(", ")}}`;
}

copyOnClick(copy, () => snippet.value);
