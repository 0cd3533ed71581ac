import { changes } from "../../../web/static/memo.js";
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

/**
 * A panel's test of whether to draw again. It is as `changes`, and also true when what is known at one of the
 * addresses has changed, more thumbnails have come, or the kernel has gone.
 * @param {Host} host
 * @returns {(addresses: Address[], ...inputs: unknown[]) => boolean}
 */
export function panelChanges({ results, connected }) {
  const differs = changes();
  return (addresses, ...inputs) => {
    const known = addresses.flatMap((address) => [keyOf(address), results.get(address), results.failure(address)]);
    return differs(connected(), results.all("thumbnails").length, ...known, ...inputs);
  };
}
