"""The filter gives pandas' rows or a message, in Python and in the browser's JavaScript alike."""

import json
import operator
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import explorer
from explorer.view import columns

ROWS = 120
CLASSES = ["cat", "wild cat", "012.Red_winged", "26..40", "owl"]
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
COMPARISONS |= {"==": operator.eq, "!=": operator.ne, ":": operator.eq}
IN_NODE = """
import { readFileSync } from "node:fs";
const { applyFilter } = await import(process.argv[1]);
const { table, items, filters } = JSON.parse(readFileSync(0, "utf8"));
const typed = ({ values, single, ...rest }) =>
  values ? { ...rest, values: (single ? Float32Array : Float64Array).from(values, (v) => v ?? NaN) } : rest;
const columns = new Map(table.map(([name, column]) => [name, typed(column)]));
const answers = filters.map((filter) => applyFilter(filter, columns, items.length, Float64Array.from(items)));
console.log(JSON.stringify(answers.map(({ passing, problem }) =>
  [items.flatMap((_, row) => (!passing || passing[row] ? [row] : [])), problem])));
"""


@pytest.fixture(scope="module")
def view():
    draw, count = np.random.default_rng(0), 2 * ROWS
    times = pd.Timestamp("2024-09-29") + pd.to_timedelta(draw.integers(0, 5 * 4, count) * 6, "h")
    texts = ["it went wrong", "at 12:30 sharp", "2024", "back in 2024", "don't go", "a=b"]
    metadata = {
        "path": [f"photos/{1100 + item:05}.png" for item in range(count)],
        "text": draw.choice(texts, count),
        "day": pd.Series(times).mask(draw.random(count) < 0.1),
        "written": times.strftime("%Y-%m-%d %H:%M"),
        "age": draw.choice(["0..25", "26..40", "41+", None], count),
        "stars": draw.integers(1, 6, count),
        "the size": np.where(draw.random(count) < 0.1, np.nan, draw.normal(size=count).round(1)),
        "checked": draw.random(count) < 0.5,
    }
    torch.manual_seed(0)
    data = 3 * torch.randn(count, 5), torch.randint(5, (count,))
    options = {"class_names": CLASSES, "metadata": metadata, "metadata_key": False, "limit": ROWS}
    with explorer.Session(torch.nn.Linear(5, 5), data, **options) as session:
        yield session.view(method="pca")


def reported(table):
    """The filters that once gave other rows, and their kin."""
    day, wrong = table["day"].dt.normalize(), table["label"] != table["prediction"]
    return {
        "path:0115": table["path"].str.contains("0115"),
        "text:2024": table["text"].str.contains("2024"),
        "text=2024": table["text"] == "2024",
        "text:a=b": table["text"] == "a=b",
        "day:2024-10-01": day == "2024-10-01",
        "day<=2024-10-01": day <= "2024-10-01",
        "day:2024-09-30..2024-10-01": day.between("2024-09-30", "2024-10-01"),
        "day:2024-09": day.dt.month == 9,
        "day:missing": day.isna(),
        "day>2024-10-01T06:00": table["day"] > "2024-10-01 06:00",
        "written<=2024-10-01": table["written"] < "2024-10-02",
        '"at 12:30"': table["text"].str.contains("at 12:30"),
        "don't": table["text"].str.contains("don't"),
        "wrong": wrong,
        '"wrong"': table["text"].str.contains("wrong"),
        "label:3, 4": table["label"].isin([3, 4]),
        "label:3, stars<3": (table["label"] == 3) & (table["stars"] < 3),
        "-3": table["label"] != 3,
        "label!=prediction": wrong,
        "label=prediction": ~wrong,
        "stars>label": table["stars"] > table["label"],
        "label=stars": table["stars"] == table["label"],
        "correct:false": wrong,
        "checked:false": ~table["checked"],
        "age:26..40": table["age"] == "26..40",
        "label:26..40": table["label"] == 3,
        "label:1..2": table["label"].between(1, 2),
        "label=='wild cat'": table["label_name"] == "wild cat",
        "label:red": table["label"] == 2,
        "confidence<90%": table["confidence"] < 0.9,
        "item<100": table["item"] < 100,
    }


def random_term(table, draw):
    kind, sign = draw.choice(["number", "range", "day", "classes"]), draw.choice(list(COMPARISONS))
    name = draw.choice(["confidence", "loss", "stars", "the size", "item", "label"])
    low, high = sorted(draw.sample(list(table[name].dropna().to_numpy()), 2))
    day = f"2024-{draw.choice(['09-29', '09-30', '10-01', '10-03'])}"
    classes = draw.sample(range(5), 2)
    listed = draw.choice([",", ", "]).join(draw.choice([str(c), f'"{CLASSES[c]}"']) for c in classes)
    text, mask = {
        "number": (f'"{name}"{draw.choice(["", " "]).join(["", sign, ""])}{low}', COMPARISONS[sign](table[name], low)),
        "range": (f'"{name}":{low}..{high}', table[name].between(low, high)),
        "day": (f"day{sign}{day}", COMPARISONS[sign](table["day"].dt.normalize(), pd.Timestamp(day))),
        "classes": (f"label:{listed}", table["label"].isin(classes)),
    }[kind]
    return (f"-{text}", ~mask) if draw.random() < 0.3 else (text, mask)


SENSELESS = [
    "label:3 or",
    "label=>3",
    "label:3,stars<3",
    "day<10/01/2024",
    "day:2024-02-30",
    "age<30",
    "item<1,000",
    "loss<0x10",
    "correct:maybe",
    "day<loss",
    "1<loss<3",
]


@pytest.fixture(scope="module")
def cases(view):
    table, draw = view.visible, random.Random(0)
    masks = reported(table)
    assert all(0 < mask.sum() < ROWS for mask in masks.values())
    for _ in range(300):
        texts, parts = zip(*(random_term(table, draw) for _ in range(draw.randint(1, 3))), strict=True)
        masks[" ".join(texts)] = np.logical_and.reduce(parts)
    return {text: np.flatnonzero(mask).tolist() for text, mask in masks.items()}


def test_the_visible_rows_are_pandas_rows(view, cases):
    for view.filter, rows in cases.items():
        assert view.visible.index.tolist() == rows, view.filter
    for view.filter in SENSELESS:
        with pytest.warns(UserWarning, match="The filter ignores"):
            _ = view.visible


@pytest.mark.skipif(not shutil.which("node"), reason="running the browser's filter needs Node")
def test_the_browser_keeps_the_same_rows(view, cases):
    def plain(column):
        if isinstance(column, columns.Categories):
            return vars(column) | {"codes": column.codes.tolist(), "colors": None}
        values = [None if np.isnan(value) else value for value in column.values.tolist()]
        return vars(column) | {"values": values, "single": column.values.dtype == np.float32}

    samples = view.snapshot().study.source.samples
    table = [(name, plain(columns.data_column(samples, name))) for name in columns.data_names(samples)]
    table += [(name, plain(columns.predicted_column(samples, name))) for name in columns.predicted_names(samples)]
    script = Path(columns.__file__).parent / "static" / "data" / "filter.js"
    asked = json.dumps({"table": table, "items": samples.table["item"].tolist(), "filters": [*cases, *SENSELESS]})
    printed = subprocess.check_output(
        ["node", "--input-type=module", "-e", IN_NODE, script.as_uri()], input=asked.encode()
    )
    answers = dict(zip([*cases, *SENSELESS], json.loads(printed), strict=True))
    assert {text: answers[text] for text in cases} == {text: [rows, ""] for text, rows in cases.items()}
    assert [text for text in SENSELESS if "The filter ignores" not in answers[text][1]] == []
