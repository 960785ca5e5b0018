// The list of all work that this browser has saved, from any tab.

import { button, byId, create } from "./dom.js";
import * as storage from "./storage.js";
import * as tabs from "./tabs.js";
import * as work from "./work.js";

/** @typedef {Partial<storage.Summary> & {id: string}} Entry */

const dialog = byId("saved", HTMLDialogElement);
const list = byId("saved-list", HTMLElement);

export async function showSaved() {
  await work.save();
  const entries = await storage.list().catch(() => []);
  list.replaceChildren(...(entries.length > 0 ? entries.map(row) : [create("li", {}, "Nothing is saved.")]));
  dialog.showModal();
  dialog.querySelector("button")?.focus();
}

/** @param {Entry} entry */
function row(entry) {
  const { id, version, savedAt, title } = entry;
  const [isOwn, isReadable] = [id === work.currentId(), version === work.VERSION];
  const facts = [
    typeof savedAt === "number" && new Date(savedAt).toLocaleString(),
    isOwn && "in this tab",
    !isReadable && (Number(version) > work.VERSION ? "from a newer Sconce" : "damaged"),
  ];
  const name = create("b", { dir: "auto" }, String(title || "Untitled"));
  const about = create(
    "p",
    {},
    name,
    create("span", { className: "note" }, facts.filter(Boolean).join(" · ")),
  );
  const open = isReadable && !isOwn ? button("Open", () => switchTo(id)) : "";
  const others = [button("Download", () => download(entry)), button("Delete", () => erase(id))];
  return create("li", {}, about, open, ...others);
}

/** @param {string} id */
async function switchTo(id) {
  await work.save();
  tabs.comeBackTo(id);
  location.reload();
}

/** @param {Entry} entry */
async function download(entry) {
  const file = new Blob([JSON.stringify({ ...entry, parts: await storage.read(entry.id) })]);
  const href = URL.createObjectURL(file);
  create("a", { href, download: "sconce-playground.json" }).click();
  URL.revokeObjectURL(href);
}

/** @param {string} id */
async function erase(id) {
  if (!confirm("Delete this work for good, with its settings and all that Undo could bring back?")) return;
  await storage.erase(id);
  // A tab that still has it open then saves it anew, in full.
  tabs.release(id);
  if (id === work.currentId()) work.discard();
  else await showSaved();
}
