"""The page's edits file and table against Python's, for random edits of awkward text."""

import base64
import json

import numpy as np
import pandas as pd
import pytest

import explorer
from explorer.export.page_edits import page_edits
from explorer.view import assets, columns
from explorer.view.backend import Backend
from explorer.view.request import Request
from explorer.web.bundle import bundle
from explorer.web.packing import pack
from tests.web.chromium import new_page

WORDS = [
    *("=1+1", "-x", "+", "@a", "'q", "#n", 'a"b', "a,b", "a;b", "007", "1e5", "12", "0", "1234567890", "3/4", "Mar 3"),
    *("1 PM", "2024-01-05T10:00Z", "1 march", "3 cats", "TRUE", "falſe", "İnf", "N/A", "<NA>", "none", "é", "猫", "😀"),
    *("\ufeffx", "a\xa0b", "\u2003x", "x\u2028y", "٣", "<b>", "__proto__", "constructor", "tag 1"),
]
ROWS = 24
STEPS = ["tag", "tag", "untag", "relabel", "relabel", "keep", "restore", "exclude", "include", "undo", "undo"]
ENTRY = """
import { unpack, fromBase64 } from "STATIC/../../web/static/packing.js";
import { ResultStore } from "STATIC/data/results.js";
import { editedData, editsReader } from "STATIC/edits/edited_table.js";
import { editsCsv } from "STATIC/edits/edits_csv.js";
window.replayed = (packed) => {
  const { rows, file, stored, samples, steps } = unpack(fromBase64(packed));
  const host = { catalog: { rows }, results: new ResultStore(), edits: { steps: () => steps } };
  const results = Object.entries({ edits: stored, samples });
  host.results.replaceAll(results.map(([kind, result]) => ({ address: { kind }, result })));
  const edits = editsReader(host)();
  const texts = ({ names, codes }) => [...codes].map((code) => names[code]);
  const table = editedData(samples, edits).columns.map(([name, column]) => [name, texts(column)]);
  return JSON.stringify([[...new TextEncoder().encode(editsCsv(file, stored, edits.decisions, samples))], table]);
};
"""


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    entry = tmp_path_factory.mktemp("script") / "entry.js"
    entry.write_text(ENTRY.replace("STATIC", f"./{'../' * len(entry.parts)}{assets._STATIC}"))
    with new_page(browser) as page:
        page.evaluate(f"() => {{ {bundle(entry)} }}")
        yield page


def open_session(seed, path):
    random = np.random.default_rng(seed)
    words = [str(word) for word in random.permutation(WORDS) if word.strip() == word and "\ufeff" not in word]
    codes = np.arange(ROWS) % 4
    labels = [{"labels": codes}, {"labels": codes, "class_names": words[:4]}, {"labels": np.array(words)[codes]}]
    ids = [*words[: ROWS - 3], "two\nlines", "a\tb", "x\r\ny"]
    metadata = pd.DataFrame({"id": ids, "text": [f"{word} is a text" for word in ids], "excluded": codes})
    given = {"metadata": metadata if seed % 4 else None, "edits": path, **labels[seed % 3]}
    return explorer.Session.from_arrays({"layer": random.normal(size=(ROWS, 3))}, **given)


def random_steps(random, edits, count):
    """Make them in Python, and return them as the page would have stored them."""
    steps, standing, classes = [], [], edits.keys.samples.class_values
    for number in range(count):
        action, rows = (
            str(random.choice(STEPS)),
            random.choice(ROWS // 2, random.integers(1, 6), replace=False).tolist(),
        )
        step = {"id": str(number), "action": action, "rows": rows, "replace": bool(random.random() < 0.2)}
        if action == "undo":
            if standing:
                edits.undo()
                steps.append(step | {"rows": [], "of": standing.pop()})
            continue
        value = None
        if action in ("tag", "untag"):
            used = [each["value"] for each in steps if each["action"] == "tag"]
            value = str(random.choice(used if used and action == "untag" else WORDS)).strip()
        elif action == "relabel":
            value = classes[random.integers(len(classes))]
        edits.apply(action, rows, value, replace=step["replace"])
        steps.append(step if value is None else step | {"value": str(value)})
        standing.append(step["id"])
    return steps


@pytest.mark.parametrize("seed", range(12))
def test_the_page_makes_of_any_steps_what_python_does(page, tmp_path, seed):
    random, path = np.random.default_rng(seed), tmp_path / "edits.csv"
    session = open_session(seed, path)
    edits = session._edits
    if seed % 2:
        random_steps(random, edits, 10)
        lines = pd.read_csv(path, dtype=str, keep_default_na=False)
        lines.assign(remark=random.choice(WORDS, len(lines))).to_csv(path, index=False)
        edits.reload()
    backend = Backend(session._study, None, for_file=True)
    stored, samples = (backend.compute(Request(kind), print) for kind in ("edits", "samples"))
    data = {"rows": ROWS, "file": page_edits(session._source, "layer"), "stored": stored, "samples": samples}
    steps = random_steps(random, edits, 30)
    for word in WORDS[seed::6]:
        edits.apply("tag", [ROWS - 1], word)
        steps.append({"id": f"tag {word}", "action": "tag", "rows": [ROWS - 1], "value": word.strip()})

    content, table = json.loads(page.evaluate("replayed", base64.b64encode(pack(data | {"steps": steps})).decode()))
    assert bytes(content).decode() == path.read_bytes().decode()
    now = session._source.samples
    expected = {name: columns.data_column(now, name) for name in columns.data_names(now)}
    assert dict(table) == {name: [each.names[code] for code in each.codes] for name, each in expected.items()}
