// The filter language, as docs/view.md describes it. `npm run check` runs these.

import assert from "node:assert/strict";
import { test } from "node:test";
import { applyFilter, filterValues, withValues } from "../../explorer/view/static/data/filter.js";

const ROWS = 6;
const categories = (names, codes, more) => ({ kind: "categories", names, codes: Int32Array.from(codes), ...more });
const days = ["2024-09-29", "2024-09-30", "2024-10-01", "2024-10-02", "2024-10-03", "unknown"];
const TABLE = new Map([
  ["label", categories(["cat", "wild cat", "dog", "owl"], [0, 1, 2, 3, 0, 2], { originals: ["1", "3", "5", "10"] })],
  ["correct", categories(["right", "wrong"], [0, 1, 0, 0, 1, 0])],
  ["confidence", { kind: "numbers", values: Float32Array.of(0.1, 0.5, 0.9, 0.95, 1, NaN) }],
  ["loss", { kind: "numbers", values: Float32Array.of(0, 1, 2, 3, 4, -1) }],
  ["day", { kind: "numbers", dates: true, values: Float64Array.from(days, (day) => Date.parse(day)) }],
  ["split", categories(["train", "val"], [0, 0, 1, -1, 1, -1])],
  ["tags", categories(["a + b", "b"], [0, 1, 1, 1, 0, 1], { members: [["a", "b"], ["b"]] })],
  ["the note", categories(["two words", "words two", 'say "hi", twice'], [0, 1, 2, -1, -1, 0])],
]);

function kept(filter) {
  const { passing, count, problem } = applyFilter(filter, TABLE, ROWS);
  const rows = [...Array(ROWS).keys()].filter((row) => !passing || passing[row]);
  assert.equal(count, rows.length);
  return { rows, problem };
}

const CASES = {
  "classes go by name or by value": { "label:dog": [2, 5], "label:3,5": [1, 2, 5], "label:owl,3": [1, 3] },
  "part of a name is enough, unless it is a whole name": {
    "label:wil": [1],
    "label:at": [0, 1, 4],
    "label:cat": [0, 4],
  },
  "= wants the whole name, in any case": { "label=wil": [], "label=DOG": [2, 5], 'label=="wild cat"': [1] },
  "a number is never part of a longer one": { "label:1": [0, 4], "label:0": [] },
  "a multi-label row has each of its classes": { "tags:a": [0, 4], "tags:b": [0, 1, 2, 3, 4, 5] },
  "comparisons are exact for float32": {
    "confidence<0.9": [0, 1],
    "confidence<=0.9": [0, 1, 2],
    "confidence=0.1": [0],
  },
  "spaces may surround an operator": { "loss > 3": [4], "loss >= 3": [3, 4], "loss < -0.5": [5] },
  "a range holds its ends, and may lack one": { "loss:1..3": [1, 2, 3], "loss:..0": [0, 5], "loss:3..": [3, 4] },
  "classes and rows take ranges too": { "label:3..5": [1, 2, 5], "label>5": [3], "row<2": [0, 1], "row:0,4": [0, 4] },
  "dates are compared as dates": { "day>=2024-10-01": [2, 3, 4], "day:2024-09-30..2024-10-01T12:00": [1, 2] },
  "missing finds rows without a value": { "split:missing": [3, 5], "confidence:missing": [5], "day:missing": [5] },
  "a bare word is a class first": { cat: [0, 4], 5: [2, 5], wrong: [1, 4] },
  "other words are found in any column": { TRAI: [0, 1], "two words": [0, 1, 5], '"two words"': [0, 5], zebra: [] },
  "quotes hold spaces, commas and quotes": { '"the note":"say \\"hi\\", twice"': [2] },
  "- and != keep the rest": { "-label:5": [0, 1, 3, 4], "label!=5": [0, 1, 3, 4], "-wrong": [0, 2, 3, 5] },
  "all terms must hold": { "label:cat,dog confidence>0.5 -split:train": [2, 4], "cat dog": [] },
  "an unfinished term keeps every row": { "": [0, 1, 2, 3, 4, 5], "label:": [0, 1, 2, 3, 4, 5] },
};

for (const [behaviour, cases] of Object.entries(CASES)) {
  test(behaviour, () => {
    for (const [filter, rows] of Object.entries(cases)) assert.deepEqual(kept(filter), { rows, problem: "" }, filter);
  });
}

test("a term that makes no sense is named and left out, and the others still hold", () => {
  for (const [term, complaint] of [
    ["lable:3", /ignores lable:3\. There is no column “lable”\. Use row, label, correct/],
    ["loss<high", /“high” is not a number/],
    ["day>soon", /“soon” is not a date/],
  ]) {
    const { rows, problem } = kept(`${term} dog`);
    assert.deepEqual(rows, [2, 5]);
    assert.match(problem, complaint);
  }
});

test("the legend rewrites its own term and leaves the others", () => {
  assert.equal(withValues("label:cat loss<2 -label:owl", "label", ["dog"]), "loss<2 -label:owl label:dog");
  assert.equal(withValues("label:cat loss<2", "label", []), "loss<2");
});

test("what the legend writes is read back as it was", () => {
  const values = ['say "hi", twice', "back\\slash", "-1.5..2", "a:b"];
  const filter = withValues("wrong", "the note", values);
  assert.deepEqual(filterValues(filter, "the note"), values);
  assert.deepEqual(kept(withValues("", "the note", values.slice(0, 1))).rows, [2]);
});
