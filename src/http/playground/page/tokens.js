// A reply's tokens, coloured by probability, with their alternatives on hover, touch or the arrow keys.

import { byId, create } from "./dom.js";
import { fits, orNull } from "./shapes.js";

/** @import {Json} from "./server.js" */
/** @typedef {[label: string, logprob: number | null]} Candidate */
/** @typedef {{label: string, logprob: number | null, text: string, top: Candidate[]}} Token */

const LOGPROB = orNull("number");
/** @type {(pair: any) => boolean} */
const CANDIDATE = (pair) => Array.isArray(pair) && fits(pair[0], "string") && fits(pair[1], LOGPROB);
export const TOKEN = { label: "string", logprob: LOGPROB, text: "string", top: [CANDIDATE] };

/** The least probability of each colour but the last. */
const BANDS = [0.9, 0.6, 0.3, 0.1];
const MARGIN = 8;
const card = byId("alternatives", HTMLElement);
/** @type {HTMLElement | undefined} */
let inspected;

/**
 * Reads the `logprobs` of a chat choice or of a completion.
 * @param {Json | null} logprobs
 * @returns {(Omit<Token, "text"> & {bytes: Uint8Array})[]}
 */
function tokensOf(logprobs) {
  if (logprobs?.content) {
    return logprobs.content.map((/** @type {Json} */ entry) => ({
      label: entry.token,
      logprob: entry.logprob,
      bytes: Uint8Array.from(entry.bytes),
      top: entry.top_logprobs.map((/** @type {Json} */ other) => [other.token, other.logprob]),
    }));
  }
  return (logprobs?.tokens ?? []).map((/** @type {string} */ label, /** @type {number} */ index) => ({
    label,
    logprob: logprobs?.token_logprobs[index],
    bytes: bytesOf(label),
    top: Object.entries(logprobs?.top_logprobs[index] ?? {}),
  }));
}

/** @param {string} label */
function bytesOf(label) {
  if (!/^bytes:(\\x[0-9a-f]{2})+$/.test(label)) return new TextEncoder().encode(label);
  return Uint8Array.from(label.split("\\x").slice(1), (digits) => Number.parseInt(digits, 16));
}

export class TokenView {
  /** @type {{token: Token, start: number, end: number, span: HTMLElement}[]} */
  items = [];
  /** What the tokens spell. An item's start and end are places in this. */
  text = "";
  decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  element = create("div", {
    className: "tokens",
    dir: "auto",
    tabIndex: 0,
    role: "group",
    ariaLabel: "Tokens. The left and right arrows show the alternatives of each.",
  });

  /** @param {Token[]} tokens */
  constructor(tokens) {
    this.tokens = tokens;
    for (const token of tokens) this.show(token);
    this.element.addEventListener("keydown", (event) => this.step(event));
    this.element.addEventListener("blur", closeCard);
    this.element.addEventListener(
      "pointerleave",
      ({ pointerType }) => pointerType === "mouse" && closeCard(),
    );
  }

  /** @param {Json | null} logprobs */
  absorb(logprobs) {
    for (const { bytes, ...scores } of tokensOf(logprobs)) {
      // A character that spans tokens is shown with the last of them.
      const token = { ...scores, text: this.decoder.decode(bytes, { stream: true }) };
      this.tokens.push(token);
      this.show(token);
    }
  }

  /** @param {Token} token */
  show(token) {
    const span = create("span", { className: "token" });
    for (const piece of token.text.split(/(\n)/).filter(Boolean)) {
      span.append(piece === "\n" ? create("span", { className: "newline" }, piece) : piece);
    }
    if (token.logprob !== null) span.dataset.odds = band(token.logprob);
    span.addEventListener("pointerenter", () => openCard(token, span));
    span.addEventListener("click", () => openCard(token, span));
    const start = this.text.length;
    this.text += token.text;
    this.items.push({ token, start, end: this.text.length, span });
    this.element.append(span);
  }

  /** Puts each mark before the token at its place, and removes the earlier marks. @param {[number, Element][]} marks */
  insert(marks) {
    for (const earlier of this.element.querySelectorAll(":scope > :not(.token)")) earlier.remove();
    for (const [place, mark] of marks) {
      this.element.insertBefore(mark, this.items.find(({ end }) => end > place)?.span ?? null);
    }
  }

  /**
   * Sets apart the tokens that the reply's text does not hold: an end token, or a stop string.
   * @param {string} text
   */
  markUnsent(text) {
    // A healed first token begins with the end of the prompt.
    const skipped = this.text.indexOf(text);
    const healed = skipped > 0 && skipped < (this.items.find(({ end }) => end > 0)?.end ?? 0) ? skipped : 0;
    const sent = this.text.slice(0, healed) + text;
    let position = 0;
    for (const { token, span } of this.items) {
      if (sent.startsWith(token.text, position)) position += token.text.length;
      else span.classList.add("unsent");
    }
  }

  markLastUnsent() {
    this.items.at(-1)?.span.classList.add("unsent");
  }

  /** @param {string} reasoning */
  markReasoning(reasoning) {
    const last = this.text.indexOf(reasoning) + reasoning.length;
    for (const { start, span } of this.items) span.classList.toggle("thought", start < last);
  }

  /** @param {TokenView} other */
  markFork(other) {
    const fork = this.items.findIndex(({ token }, index) => token.label !== other.items[index]?.token.label);
    if (fork < 0 || fork >= other.items.length) return -1;
    for (const view of [this, other]) view.items[fork].span.classList.add("fork");
    return fork;
  }

  /** @param {KeyboardEvent} event */
  step(event) {
    if (event.key === "Escape") closeCard();
    const [at, last] = [this.items.findIndex(({ span }) => span === inspected), this.items.length - 1];
    const to = { ArrowLeft: Math.max(at - 1, 0), ArrowRight: Math.min(at + 1, last), Home: 0, End: last }[
      event.key
    ];
    const item = to === undefined ? undefined : this.items[to];
    if (!item) return;
    event.preventDefault();
    item.span.scrollIntoView({ block: "nearest" });
    openCard(item.token, item.span);
  }
}

/** @param {number} logprob */
function band(logprob) {
  return String(BANDS.filter((least) => Math.exp(logprob) < least).length);
}

/**
 * @param {Token} token
 * @param {HTMLElement} span
 */
function openCard(token, span) {
  closeCard();
  inspected = span;
  span.classList.add("inspected");
  /** @type {Candidate} */
  const own = [token.label, token.logprob];
  const others = token.top.filter(([label]) => label !== token.label);
  const ranked = [own, ...others].sort((a, b) => (b[1] ?? 0) - (a[1] ?? 0));
  card.replaceChildren(...ranked.map((candidate) => cardRow(candidate, candidate === own)));
  card.hidden = false;
  placeCard();
}

/**
 * @param {Candidate} candidate
 * @param {boolean} isChosen
 */
function cardRow([label, logprob], isChosen) {
  const percent = logprob === null ? 0 : 100 * Math.exp(logprob);
  const figure = logprob === null ? "given" : percent < 0.1 ? "< 0.1%" : `${percent.toFixed(1)}%`;
  const visible = label.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥");
  const row = create("div", { ariaCurrent: String(isChosen) }, create("code", {}, visible), figure);
  row.style.setProperty("--share", `${percent}%`);
  return row;
}

function placeCard() {
  // A token may begin with a space at the end of the line above.
  const place = [...(inspected?.getClientRects() ?? [])].at(-1);
  if (!place) return;
  const { offsetWidth: width, offsetHeight: height } = card;
  const fitsBelow = place.bottom + height + 2 * MARGIN < innerHeight;
  card.style.left = `${Math.max(MARGIN, Math.min(place.left, innerWidth - width - MARGIN))}px`;
  card.style.top = `${fitsBelow ? place.bottom + MARGIN : Math.max(MARGIN, place.top - height - MARGIN)}px`;
}

export function closeCard() {
  inspected?.classList.remove("inspected");
  inspected = undefined;
  card.hidden = true;
}

addEventListener("scroll", placeCard, { capture: true, passive: true });
