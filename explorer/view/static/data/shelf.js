import { keyOf } from "./addresses.js";

/** @import { Address, Entry } from "../types.js" */

/** The parcels that the browser has, and the failures that came instead of some. */
export class Shelf {
  /** @type {Map<string, Entry>} */
  #entries = new Map();

  /** @param {Entry[]} entries */
  restock(entries) {
    this.#entries = new Map(entries.map((entry) => [keyOf(entry.address), entry]));
  }

  /** @param {Address} address */
  parcel(address) {
    return this.#entries.get(keyOf(address))?.parcel ?? null;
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
