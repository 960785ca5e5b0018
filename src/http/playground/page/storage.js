// The browser's database. Each piece of work has a summary, and parts that are written one by one.

/** @typedef {{version: number, savedAt: number, title: string}} Summary */

/** A browser may never answer, and the page must start all the same. */
const PATIENCE_MILLISECONDS = 4000;
const STORES = ["summaries", "parts"];
/** @type {IDBDatabase | undefined} */
let database;

/** @type {<Value>(request: IDBRequest<Value>) => Promise<Value>} */
function answer(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

export async function open() {
  const request = indexedDB.open("sconce-playground");
  request.onupgradeneeded = () => {
    for (const name of STORES) request.result.createObjectStore(name);
  };
  /** @type {Promise<never>} */
  const tooLate = new Promise((_, reject) => setTimeout(reject, PATIENCE_MILLISECONDS));
  database = await Promise.race([answer(request), tooLate]);
  database.onversionchange = () => database?.close();
}

/** @param {IDBTransactionMode} mode */
function begin(mode) {
  if (!database) throw new Error("the database is not open");
  const transaction = database.transaction(STORES, mode);
  const [summaries, parts] = STORES.map((name) => transaction.objectStore(name));
  return { transaction, summaries, parts };
}

/** Commits at once, so that a page that is closing need not see it through. @param {IDBTransaction} transaction */
function commit(transaction) {
  transaction.commit();
  return new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
}

/** @param {string} id */
const partsOf = (id) => IDBKeyRange.bound([id], [id, []]);

/** The newest is first. A summary may be damaged. @returns {Promise<(Partial<Summary> & {id: string})[]>} */
export async function list() {
  const { summaries } = begin("readonly");
  const [ids, values] = await Promise.all([answer(summaries.getAllKeys()), answer(summaries.getAll())]);
  const found = ids.map((id, index) => ({ ...values[index], id: String(id) }));
  return found.sort((a, b) => (Number(b.savedAt) || 0) - (Number(a.savedAt) || 0));
}

/** @type {(id: string) => Promise<Record<string, string>>} */
export async function read(id) {
  const [{ parts }, range] = [begin("readonly"), partsOf(id)];
  const [keys, texts] = await Promise.all([answer(parts.getAllKeys(range)), answer(parts.getAll(range))]);
  return Object.fromEntries(keys.map((key, index) => [/** @type {string[]} */ (key)[1], texts[index]]));
}

/**
 * Writes all of these or none.
 * @param {string} id
 * @param {Summary} summary
 * @param {[name: string, text: string][]} texts
 */
export async function write(id, summary, texts) {
  const { transaction, summaries, parts } = begin("readwrite");
  try {
    for (const [name, text] of texts) parts.put(text, [id, name]);
    summaries.put(summary, id);
  } catch (error) {
    transaction.abort();
    throw error;
  }
  await commit(transaction);
}

/** @param {string} id */
export async function erase(id) {
  const { transaction, summaries, parts } = begin("readwrite");
  summaries.delete(id);
  parts.delete(partsOf(id));
  await commit(transaction);
}
