// Builds elements without parsing markup, so users' text stays text.

/** @typedef {Node | string | null | undefined | false} Child */

const NOT_XML = /[^\t\n\r -\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;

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
 * An SVG element, fit to be saved as XML.
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Iterable<Element | string>} children
 */
export function svg(tag, attributes, children = []) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, typeof value === "number" ? String(Number(value.toFixed(2))) : value);
  }
  for (const child of children) element.append(typeof child === "string" ? child.replace(NOT_XML, "\ufffd") : child);
  return element;
}

/** @type {(canvas: HTMLCanvasElement, settings?: CanvasRenderingContext2DSettings) => CanvasRenderingContext2D} */
export const context2d = (canvas, settings) => /** @type {any} */ (canvas.getContext("2d", settings));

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
 * Replace a list's entries. The keyboard's focus stays in the list, on the same button if that is still there.
 * @param {HTMLElement} list
 * @param {Child[]} entries
 */
export function refill(list, entries) {
  const buttons = () => [...list.querySelectorAll("button")];
  const focused = buttons().indexOf(/** @type {HTMLButtonElement} */ (document.activeElement));
  const { scrollTop } = list;
  fill(list, ...entries);
  list.scrollTop = scrollTop;
  if (focused >= 0) (buttons()[focused] ?? buttons().at(-1))?.focus({ preventScroll: true });
}

/** Whether this page is in a sandbox that forbids downloads, or in one whose rules it cannot read. */
function mayNotDownload() {
  if (window.origin === "null") return location.protocol !== "file:";
  const rules = window.frameElement?.getAttribute("sandbox");
  return rules != null && !rules.includes("allow-downloads");
}

/**
 * Hand the user a file. A sandbox drops it without an error, so there a note says what to do.
 * @param {string} name
 * @param {Blob} blob
 */
export function download(name, blob) {
  const url = URL.createObjectURL(blob);
  // VS Code saves the file itself, when the click reaches the body.
  const link = document.body.appendChild(h("a", { href: url, download: name }));
  const leftToBrowser = link.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true, view: window }));
  link.remove();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
  if (!leftToBrowser || !mayNotDownload()) return;
  const note = h(
    "div",
    { popover: true, role: "alert", style: "max-width: 28em; padding: 1em; font: 14px/1.4 system-ui" },
    `If ${name} was not saved, the sandbox around this page forbids downloads, as JupyterLab's HTML viewer does. `,
    "Download the page's own file, and open that in your browser.",
  );
  note.addEventListener("toggle", () => note.matches(":popover-open") || note.remove());
  document.body.appendChild(note).showPopover();
}
