import { div } from "../../../web/static/dom.js";

/**
 * A button that opens a popup under it, which Escape or a click elsewhere closes.
 * @param {HTMLElement} button
 * @param {HTMLElement} popup
 * @param {AbortSignal} signal
 * @param {() => void} [opened]
 */
export function menu(button, popup, signal, opened) {
  const element = div("xv-menu", button, popup);
  const show = (/** @type {boolean} */ open) => {
    popup.hidden = !open;
    button.ariaExpanded = String(open);
    if (!open) return;
    popup.style.translate = "";
    const [own, around] = [popup, element.closest(".xv") ?? document.body].map((each) => each.getBoundingClientRect());
    popup.style.translate = `${Math.max(around.left + 6 - own.left, Math.min(0, around.right - 6 - own.right))}px`;
    opened?.();
  };
  popup.classList.add("xv-popup");
  show(false);
  button.addEventListener("click", () => show(Boolean(popup.hidden)));
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || popup.hidden) return;
    event.stopPropagation();
    show(false);
    button.focus();
  });
  const closeIfOutside = (/** @type {Event} */ event) =>
    element.contains(/** @type {Node} */ (event.target)) || show(false);
  document.addEventListener("pointerdown", closeIfOutside, { capture: true, signal });
  return { element, close: () => show(false) };
}
