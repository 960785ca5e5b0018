// Asks for the server's key. It is no part of the saved work, and is forgotten when the tab closes.

import { byId } from "./dom.js";

const STORE = "sconce-api-key";
const form = byId("access", HTMLFormElement);
const input = byId("key", HTMLInputElement);
const problem = byId("key-error", HTMLElement);
let key = "";
try {
  key = sessionStorage.getItem(STORE) ?? "";
} catch {
  // Storage is blocked, so the key is asked for again.
}

export const apiKey = () => key;

export function ask() {
  form.hidden = false;
  complain(key ? "The server did not accept that key." : "");
  input.select();
  input.focus();
}

/** @param {string} message */
function complain(message) {
  problem.textContent = message;
  input.ariaInvalid = message ? "true" : null;
}

/** @param {() => void} listener */
export function onKey(listener) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (/[^ -~]/.test(input.value.trim()))
      return complain("A key has only English letters, digits and signs.");
    key = input.value.trim();
    form.hidden = true;
    listener();
    try {
      sessionStorage.setItem(STORE, key);
    } catch {
      // It then lasts until a reload.
    }
  });
}
