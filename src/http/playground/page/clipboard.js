// Copy buttons, which also work on plain HTTP.

import { create } from "./dom.js";

const SHOWN_MILLISECONDS = 2000;

/**
 * @param {HTMLButtonElement} button
 * @param {() => string} text
 */
export function copyOnClick(button, text) {
  button.ariaLive = "polite";
  button.addEventListener("click", async () => {
    button.textContent = (await copy(text(), button)) ? "Copied" : "Not copied";
    setTimeout(() => {
      button.textContent = "Copy";
    }, SHOWN_MILLISECONDS);
  });
  return button;
}

/** @type {(text: string, button: HTMLButtonElement) => Promise<boolean>} */
async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP, unless they are local, but still copy a selection.
    const source = create("textarea", { className: "unseen", value: text, readOnly: true });
    button.after(source);
    source.select();
    const isCopied = document.execCommand("copy");
    source.remove();
    button.focus();
    return isCopied;
  }
}
