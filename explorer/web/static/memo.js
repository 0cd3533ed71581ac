/**
 * `compute`, run again only when an argument is not the very one of the last call.
 * @template {any[]} Arguments
 * @template Result
 * @param {(...args: Arguments) => Result} compute
 * @returns {(...args: Arguments) => Result}
 */
export function memo(compute) {
  /** @type {{ args: Arguments, result: Result } | undefined} */
  let last;
  return (...args) => {
    if (last?.args.length !== args.length || last.args.some((arg, i) => !Object.is(arg, args[i]))) {
      last = { args, result: compute(...args) };
    }
    return last.result;
  };
}

/**
 * A test of whether any of its arguments differs from the last call's.
 * @returns {(...inputs: unknown[]) => boolean}
 */
export function changes() {
  let changed = false;
  const note = memo((/** @type {unknown[]} */ ..._) => {
    changed = true;
  });
  return (...inputs) => {
    changed = false;
    note(...inputs);
    return changed;
  };
}
