// Talks to the server. Addresses are relative, so the page also works under a proxy's prefix.

/** @typedef {Record<string, any>} Json */
/** @typedef {"chat" | "completion"} Mode */
/** @typedef {{mode: Mode, body: Json}} Request */

export const ROUTES = { chat: "v1/chat/completions", completion: "v1/completions" };

/** Something wrong with a request, and the field that it is about, if any. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {string | null} field
   * @param {string | null} code
   */
  constructor(message, field = null, code = null) {
    super(message);
    // The server's `param` names only the outermost field, and its message the place within that.
    const path = /^`([^`]*)`: /.exec(message)?.[1];
    this.field = field && path?.startsWith(field) ? path : field;
    this.code = code;
  }
}

/**
 * @param {string} route
 * @param {string} key
 * @param {RequestInit} options
 */
export async function call(route, key, options = {}) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(route, { ...options, headers }).catch(() => {
    throw new Refusal("The server does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The server answered ${response.status}.`;
  throw new Refusal(message, error?.param, response.status === 401 ? "invalid_api_key" : error?.code);
}

/**
 * The chunks of a stream, or the whole reply as the only one.
 * @param {Response} response
 * @returns {AsyncGenerator<Json>}
 */
export async function* chunks(response) {
  if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream")) {
    yield await response.json();
    return;
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unread + piece.value).split("\n");
    unread = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Refusal(chunk.error.message, chunk.error.param, chunk.error.code);
      yield chunk;
    }
  }
  throw new Refusal("The connection closed before the reply was complete.");
}

/**
 * What each request field does, in the API's own words.
 * @returns {Promise<Record<string, string>>}
 */
export async function descriptions() {
  const { schemas } = (await (await call("openapi.json", "")).json()).components;
  const fields = { ...schemas.CompletionRequest.properties, ...schemas.ChatRequest.properties };
  for (const [name, field] of Object.entries(schemas.StructuredOutputs.properties)) {
    fields[`structured_outputs.${name}`] = field;
  }
  return Object.fromEntries(Object.entries(fields).map(([name, field]) => [name, field.description ?? ""]));
}
