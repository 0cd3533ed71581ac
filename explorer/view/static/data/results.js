import { keyOf } from "./addresses.js";

/** The results that the browser has, and the failures that came instead of some. */
export class ResultStore {
  /** @type {Map<string, Entry>} */
  #entries = new Map();

  /** @param {Entry[]} entries */
  replaceAll(entries) {
    this.#entries = new Map(entries.map((entry) => [keyOf(entry.address), entry]));
  }

  /** @param {Address} address */
  get(address) {
    return this.#entries.get(keyOf(address))?.result ?? null;
  }

  /** @param {Address} address */
  failure(address) {
    return this.#entries.get(keyOf(address))?.failure ?? null;
  }

  /** @param {string} kind */
  all(kind) {
    return [...this.#entries.values()].filter((entry) => entry.address.kind === kind);
  }
}
