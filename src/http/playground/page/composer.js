// The box in which a prompt is written and images are attached.

import { button, byId, create } from "./dom.js";
import { remember } from "./undo.js";
import * as work from "./work.js";

/** @import {Mode} from "./server.js" */
/** @typedef {{name: string, url: string}} Image */
/** @typedef {{text: string, images: Image[]}} Prompt */

const IMAGES = [{ name: "string", url: (/** @type {unknown} */ url) => `${url}`.startsWith("data:image/") }];
export const PROMPT = { text: "string", images: IMAGES };

export const form = byId("composer", HTMLFormElement);
export const input = byId("prompt", HTMLTextAreaElement);
const attachments = byId("attachments", HTMLElement);
const attach = byId("attach", HTMLButtonElement);
const picker = byId("images", HTMLInputElement);
const notice = byId("notice", HTMLElement);
/** @type {Mode} */
let mode = "chat";
/** @type {Image[]} */
let images = [];

/** @returns {Prompt} */
export const read = () => ({ text: input.value, images: mode === "chat" ? images : [] });
export const isEmpty = () => input.value === "" && read().images.length === 0;
export const clear = () => write({ text: "", images: [] });

/** @param {Prompt} prompt */
export function write(prompt) {
  writeText(prompt.text);
  if (mode === "chat") attachOnly(prompt.images);
}

/** @param {string} text */
export function writeText(text) {
  input.value = text;
  work.changed("draft");
}

/** @param {string} message */
export function say(message) {
  notice.textContent = message;
}

/** @param {Image[]} kept */
function attachOnly(kept) {
  showImages(kept);
  work.changed("images");
}

/** @param {Image[]} shown */
function showImages(shown) {
  images = shown;
  const items = images.map((image) => {
    const remove = button("×", () => detach(image), { ariaLabel: `Remove ${image.name}` });
    return create("li", {}, create("img", { src: image.url, alt: image.name }), remove);
  });
  attachments.replaceChildren(...items);
}

/** @param {Image} image */
function detach(image) {
  remember("remove", "images");
  attachOnly(images.filter((other) => other !== image));
  input.focus();
}

/** @param {Mode} to */
export function showFor(to) {
  mode = to;
  attach.hidden = attachments.hidden = mode !== "chat";
  input.ariaLabel = mode === "chat" ? "Message" : "Prompt";
  input.placeholder = mode === "chat" ? "Write a message" : "Write a text for the model to go on with";
}

/** @param {Iterable<File>} files */
function addImages(files) {
  say("");
  for (const file of files) {
    if (!picker.accept.split(",").includes(file.type)) {
      say(`${file.name} is not a PNG, JPEG, WebP or GIF image.`);
      continue;
    }
    const reader = new FileReader();
    reader.onload = () => attachOnly([...images, { name: file.name, url: String(reader.result) }]);
    reader.readAsDataURL(file);
  }
}

/**
 * @param {Event} event
 * @param {DataTransfer | null} transfer
 */
function receive(event, transfer) {
  if (mode !== "chat" || !transfer?.files.length) return;
  event.preventDefault();
  addImages(transfer.files);
}

attach.addEventListener("click", () => picker.click());
picker.addEventListener("change", () => {
  addImages([...(picker.files ?? [])]);
  picker.value = "";
});
input.addEventListener("paste", (event) => receive(event, event.clipboardData));
input.addEventListener("drop", (event) => receive(event, event.dataTransfer));
input.addEventListener("keydown", (event) => {
  // Raw prompts often have several lines, and phones have no Shift+Enter.
  const sendsAlone = mode === "chat" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches;
  if (event.key !== "Enter" || event.isComposing || !(sendsAlone || event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  form.requestSubmit();
});
input.addEventListener("input", () => work.changed("draft"));
work.register("images", { shape: IMAGES, get: () => images, set: showImages });
work.register("draft", {
  shape: "string",
  get: () => input.value,
  set(text) {
    input.value = text;
  },
});
