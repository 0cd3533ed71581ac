// On an exported page, edits stay in the browser's storage until they are downloaded.
//
// Each step has a key of its own, so two tabs never write over each other. The key names the data and the edits that
// the page was exported with, since steps that were made on top of others could undo later decisions.

import { download, h } from "../../../web/static/dom.js";
import { memo } from "../../../web/static/memo.js";
import { link } from "../elements.js";
import { counted } from "../format.js";
import { replay, same, standing, stepText } from "./decisions.js";
import { originals } from "./edited_table.js";
import { editsCsv } from "./edits_csv.js";
import { editAgain } from "./making.js";

const FORMAT = 1;
const NOT_KEPT =
  "This browser cannot keep these edits: its storage is full or turned off. Download them before you leave.";

/**
 * @param {() => Host} getHost
 * @param {EditsFile | null} file
 * @returns {EditStore}
 */
export function pageStore(getHost, file) {
  const ofData = `layer-explorer edits ${FORMAT} ${file?.dataId} `;
  const ofPage = `${ofData}${file?.editsId} `;
  /** @type {EditStep[]} */
  let steps = [];
  /** @type {[key: string, step: EditStep][]} */
  let others = [];
  /** @type {Set<EditStep>} */
  const unkept = new Set();
  let [available, downloaded] = [true, steps];

  function load() {
    /** @type {[string, EditStep][]} */
    let found = [];
    try {
      const keys = Object.keys(localStorage).filter((key) => key.startsWith(ofData));
      found = keys.map((key) => [key, JSON.parse(localStorage[key])]);
    } catch {
      available = false;
    }
    // What this tab has seen stays, even if the storage is cleared under it.
    for (const step of steps) {
      if (!found.some(([key]) => key === ofPage + step.id) && unkept.add(step)) found.push([ofPage + step.id, step]);
    }
    found.sort(([, a], [, b]) => (a.id < b.id ? -1 : 1));
    steps = found.flatMap(([key, step]) => (key.startsWith(ofPage) ? [step] : []));
    others = found.filter(([key]) => !key.startsWith(ofPage));
  }
  load();
  window.addEventListener("storage", ({ key }) => {
    if (key !== null && !key.startsWith(ofData)) return;
    load();
    getHost().changed();
  });
  window.addEventListener("beforeunload", (event) => unkept.size > 0 && downloaded !== steps && event.preventDefault());

  const samples = () => getHost().results.get({ kind: "samples" });

  /** The steps of other exports of this data, if they decide something that this page does not. */
  const missing = memo((/** @type {typeof others} */ found, /** @type {RowEdits} */ { stored, decisions }) => {
    const theirs = standing(found.map(([, step]) => step));
    const after = theirs.length ? replay(decisions, theirs, originals(stored, samples())) : decisions;
    const differs =
      after.size !== decisions.size || [...after].some(([slot, each]) => !same(each, decisions.get(slot)));
    return differs ? theirs : [];
  });

  /** @param {EditStep[]} theirs */
  function offer(theirs) {
    const take = () => editAgain(getHost(), theirs);
    const ignore = () => {
      others = [];
      getHost().changed();
    };
    const text = `This browser also has ${counted(theirs.length, "edit")} from another export of this data. `;
    return h("p", {}, text, link("Make them here", take), " · ", link("Not now", ignore));
  }

  return {
    steps: () => steps,
    add(step) {
      steps = [...steps, step];
      unkept.add(step);
      try {
        for (const each of unkept) {
          localStorage.setItem(ofPage + each.id, JSON.stringify(each));
          unkept.delete(each);
        }
      } catch {
        // `unkept` has what was not stored, and the report says so.
      }
    },
    last() {
      const step = standing(steps).at(-1);
      return step ? { id: step.id, text: stepText(step) } : null;
    },
    report({ edits }) {
      if (!edits || !file) return { line: [], warnings: [] };
      const { stored, decisions } = edits;
      const save = () => {
        downloaded = steps;
        download(file.name, new Blob([editsCsv(file, stored, decisions, samples())], { type: "text/csv" }));
      };
      const none = available ? "Edits stay in this browser." : "This browser cannot keep edits over a reload.";
      const some = [`${counted(decisions.size, "edit")} · `, link(`Download ${file.name}`, save)];
      const theirs = missing(others, edits);
      const warnings = [...(unkept.size ? [h("p", {}, NOT_KEPT)] : []), ...(theirs.length ? [offer(theirs)] : [])];
      return { line: decisions.size || steps.length ? some : [none], warnings };
    },
  };
}
