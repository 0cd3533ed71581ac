// Follows the light or dark theme of the notebook, or else of the system.

const SYSTEM = "(prefers-color-scheme: dark)";

function isDark() {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  if (vscodeThemeKind) return !vscodeThemeKind.includes("light");
  if (jpThemeLight) return jpThemeLight === "false";
  const colab = document.documentElement.getAttribute("theme");
  return colab ? colab === "dark" : matchMedia(SYSTEM).matches;
}

/**
 * Call `listener` now, and whenever the theme changes until `signal` aborts.
 * @param {(dark: boolean) => void} listener
 * @param {AbortSignal} [signal]
 */
export function watchTheme(listener, signal) {
  let dark = isDark();
  const check = () => {
    if (dark === isDark()) return;
    dark = !dark;
    listener(dark);
  };
  const observer = new MutationObserver(check);
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
  observer.observe(document.documentElement, { attributeFilter: ["theme"] });
  matchMedia(SYSTEM).addEventListener("change", check, { signal });
  signal?.addEventListener("abort", () => observer.disconnect());
  listener(dark);
}
