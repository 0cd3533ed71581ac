// Builds elements without parsing markup, so users' text stays text.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * `h("button", { class: "x", onclick }, "Go")`. `on...` names are listeners, all others attributes; null and false
 * leave an attribute or a child out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, any>} [attributes]
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, ...children);
  return element;
}

/** @type {(className: string, ...children: Child[]) => HTMLDivElement} */
export const div = (className, ...children) => h("div", { class: className }, ...children);

/**
 * Call `listener` whenever the element's size changes, until `signal` aborts.
 * @param {Element} element
 * @param {(size: DOMRectReadOnly) => void} listener
 * @param {AbortSignal} signal
 */
export function watchSize(element, listener, signal) {
  const observer = new ResizeObserver(([{ contentRect }]) => listener(contentRect));
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

/**
 * Replace an element's children.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => child != null && child !== false));
}

/**
 * Hand the user a file.
 * @param {string} name
 * @param {Blob} blob
 */
export function download(name, blob) {
  const url = URL.createObjectURL(blob);
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
