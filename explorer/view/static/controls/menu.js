import { h } from "../../../web/static/dom.js";

/**
 * A button that opens a sheet under it, which Escape or a click elsewhere closes.
 * @param {HTMLElement} button
 * @param {HTMLElement} sheet
 * @param {AbortSignal} signal
 * @param {() => void} [opened]
 */
export function menu(button, sheet, signal, opened) {
  const element = h("div", { class: "xv-menu" }, button, sheet);
  const show = (/** @type {boolean} */ open) => {
    sheet.hidden = !open;
    button.ariaExpanded = String(open);
    if (!open) return;
    sheet.style.translate = "";
    const [own, around] = [sheet, element.closest(".xv") ?? document.body].map((each) => each.getBoundingClientRect());
    sheet.style.translate = `${Math.max(around.left + 6 - own.left, Math.min(0, around.right - 6 - own.right))}px`;
    opened?.();
  };
  sheet.classList.add("xv-sheet");
  show(false);
  button.addEventListener("click", () => show(Boolean(sheet.hidden)));
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || sheet.hidden) return;
    event.stopPropagation();
    show(false);
    button.focus();
  });
  const closeIfOutside = (/** @type {Event} */ event) =>
    element.contains(/** @type {Node} */ (event.target)) || show(false);
  document.addEventListener("pointerdown", closeIfOutside, { capture: true, signal });
  return { element, close: () => show(false) };
}
