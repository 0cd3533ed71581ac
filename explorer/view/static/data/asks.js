// Results that a panel asks the kernel for by itself. See asks.py.

import { changes } from "../../../web/static/memo.js";
import { keyOf } from "./addresses.js";
import { rowsToWire, rowsWhere } from "./rows.js";
import { nameOfRows } from "./selecting.js";

/** @import { RowList } from "./rows.js" */

/** Once a result has kept the kernel busy this long, others of its kind are made only when the user says so. */
const SLOW_SECONDS = 2;

/** Collects what the open panel needs while the view is drawn, so that a panel that is closed asks for nothing. */
export class Asks {
  #host;
  /** @type {Address[]} */
  #addresses = [];
  /** @type {Map<string, RowList>} */
  #rows = new Map();
  /** @type {WeakMap<object, [string, RowList]>} */
  #named = new WeakMap();
  /** @type {Set<string>} */
  #allowed = new Set();
  /** @type {Set<string>} */
  #slow = new Set();
  #differs = changes();

  /** @param {Host} host */
  constructor(host) {
    this.#host = host;
  }

  /**
   * The result, if it has come. Call it on every update for as long as it is wanted.
   * @param {Address} address
   */
  get(address) {
    const result = this.#host.results.get(address);
    if (result?.seconds > SLOW_SECONDS) this.#slow.add(address.kind);
    else if (result && this.#allowed.has(keyOf(address))) this.#slow.delete(address.kind);
    if (!this.heldBack(address)) this.#addresses.push(address);
    return result;
  }

  /** Whether it waits for `allow`. */
  heldBack(/** @type {Address} */ address) {
    return this.#slow.has(address.kind) && !this.#allowed.has(keyOf(address)) && !this.#host.results.get(address);
  }

  /** @param {Address[]} addresses */
  allow(addresses) {
    this.#allowed = new Set(addresses.map(keyOf));
    this.#host.changed();
  }

  /**
   * The options by which an address names the scope and, if wanted, the selection.
   * @param {Scene} scene
   * @param {boolean} selection
   */
  rowOptions({ passing, selected }, selection) {
    const scope = passing && this.#name(passing, () => rowsWhere(passing.length, (row) => passing[row]));
    const chosen = selection && this.#name(selected, () => Uint32Array.from(selected).sort());
    return { ...(scope && { scope }), ...(chosen && { chosen }) };
  }

  /** @type {(source: object, list: () => RowList) => string} */
  #name(source, list) {
    let found = this.#named.get(source);
    if (!found) {
      const rows = list();
      found = [nameOfRows(rows), rows];
      this.#named.set(source, found);
    }
    this.#rows.set(...found);
    return found[0];
  }

  send() {
    const [addresses, named] = [this.#addresses, [...this.#rows]];
    [this.#addresses, this.#rows] = [[], new Map()];
    if (!this.#host.live || !this.#differs(addresses.map(keyOf).join())) return;
    const rows = Object.fromEntries(named.map(([name, own]) => [name, rowsToWire(own)]));
    this.#host.set({ asks: { addresses, rows } });
  }
}
