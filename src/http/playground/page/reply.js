// One request's reply: its choices, its speed, and what went wrong.

import { apiKey } from "./access.js";
import { CHOICE, Choice } from "./choice.js";
import { button, create } from "./dom.js";
import { call, chunks, Refusal, ROUTES } from "./server.js";
import { keepSeed } from "./settings.js";
import { fully } from "./wording.js";

/** @import {Json, Request} from "./server.js" */
/**
 * @typedef {object} ReplyData
 * @property {Json} settings Its request, without the conversation.
 * @property {import("./choice.js").ChoiceData[]} choices
 * @property {string} figures
 * @property {string} details
 * @property {string} ignored
 * @property {string} error
 * @property {boolean} isOver Whether the server ended it, and not the user or the network.
 */

export const REPLY = {
  settings: { seed: "number" },
  choices: [CHOICE],
  figures: "string",
  details: "string",
  ignored: "string",
  error: "string",
  isOver: "boolean",
};

/** @type {Record<string, string>} */
const ENDINGS = { length: "out of tokens", tool_calls: "called tools", loop: "ended at a loop" };

export class Reply {
  body = create("div");
  figures = create("span", { className: "figures" });
  model = create("span", { className: "author", hidden: true });
  footer = create("footer", {}, this.figures, this.model);
  element = create("article", { className: "reply" }, this.body, this.footer);

  /** @type {(request: Request) => ReplyData} */
  static blank({ body: { messages, prompt, stream, stream_options, return_withdrawn, ...settings } }) {
    return { settings, choices: [], figures: "", details: "", ignored: "", error: "", isOver: false };
  }

  /** @param {ReplyData} data */
  constructor(data) {
    this.data = data;
    this.choices = data.choices.map((choice) => new Choice(choice));
    this.body.append(...this.choices.map((choice) => choice.element));
    const { seed, model = "" } = data.settings;
    this.model.textContent = model;
    const title = "Use this seed from now on";
    this.footer.append(button(`seed ${seed}`, () => keepSeed(seed), { className: "link", title }));
  }

  /**
   * @param {Request} request
   * @param {AbortSignal} signal
   * @returns {Promise<Refusal | undefined>}
   */
  async run(request, signal) {
    this.element.ariaBusy = "true";
    try {
      await this.receive(request, signal);
      this.data.isOver = true;
    } catch (error) {
      if (signal.aborted) return;
      const refusal = error instanceof Refusal ? error : new Refusal("The reply broke off before its end.");
      // A reload may break the connection before the page is told that it is leaving.
      Object.assign(this.data, { error: fully(refusal), isOver: error instanceof Refusal });
      return refusal;
    } finally {
      this.element.ariaBusy = "false";
      this.settle();
    }
  }

  /**
   * @param {Request} request
   * @param {AbortSignal} signal
   */
  async receive({ mode, body }, signal) {
    const [clock, { data }] = [new Clock(), this];
    const response = await call(ROUTES[mode], apiKey(), {
      method: "POST",
      body: JSON.stringify(body),
      signal,
    });
    data.ignored = response.headers.get("x-sconce-ignored") ?? "";
    for await (const chunk of chunks(response)) {
      for (const part of chunk.choices) this.choice(part.index).absorb(part);
      const received = data.choices.reduce((sum, choice) => sum + choice.tokens.length, 0);
      const tokens = chunk.usage?.completion_tokens ?? received;
      const endings = new Set(
        data.choices.flatMap(({ ending }) => (ending ? (ENDINGS[ending] ?? "finished") : [])),
      );
      const figures = body.max_tokens === 0 ? ["scored"] : [...clock.read(tokens, body.stream), ...endings];
      this.figures.textContent = data.figures = figures.join(" · ");
      if (chunk.usage) data.details = details(chunk);
    }
  }

  /** @param {number} index */
  choice(index) {
    while (this.choices.length <= index) {
      const choice = new Choice();
      this.body.append(choice.element);
      this.choices.push(choice);
      this.data.choices.push(choice.data);
    }
    return this.choices[index];
  }

  /** Adds what must wait until nothing more will arrive. */
  settle() {
    const { figures, details, ignored, error, isOver } = this.data;
    for (const choice of this.choices) choice.settle();
    this.figures.textContent = [figures, !isOver && "stopped"].filter(Boolean).join(" · ");
    this.figures.title = details;
    if (ignored) this.footer.before(create("p", { className: "note" }, `The server ignored: ${ignored}`));
    if (error) this.footer.before(create("p", { className: "error", role: "alert" }, error));
  }
}

/** Times a reply as the browser sees it. */
class Clock {
  start = performance.now();
  /** @type {{time: number, tokens: number} | undefined} */
  first;

  /**
   * @param {number} tokens
   * @param {boolean} isStreamed
   */
  read(tokens, isStreamed) {
    if (tokens === 0) return [];
    const now = performance.now();
    this.first ??= { time: now, tokens };
    const since = isStreamed ? this.first : { time: this.start, tokens: 0 };
    const figures = [`${tokens} ${tokens === 1 ? "token" : "tokens"}`];
    if (tokens > since.tokens && now > since.time) {
      figures.push(`${((1000 * (tokens - since.tokens)) / (now - since.time)).toFixed(1)} tokens/s`);
    }
    return isStreamed ? [...figures, `first in ${Math.round(this.first.time - this.start)} ms`] : figures;
  }
}

/** @param {Json} chunk */
function details({ usage: { prompt_tokens, prompt_tokens_details }, system_fingerprint }) {
  const prompt = `The prompt had ${prompt_tokens} tokens, ${prompt_tokens_details.cached_tokens} of them cached.`;
  return `${prompt} The server's fingerprint is ${system_fingerprint}.`;
}
