"""The edits as a table for the user."""

from typing import Any

import pandas as pd

from explorer.edits.csv_format import COLUMNS, SHOWN
from explorer.edits.editor import Edits

_ALWAYS = ("item", "action", "value", "original_label")


def as_table(edits: Edits) -> pd.DataFrame:
    """Labels have the type that they have in the samples."""
    contents, samples, numbers = edits.contents, edits.keys.samples, edits.keys.classes.are_numbers
    names = {name: split for split, name in contents.names.items() if split}

    def label(text: str) -> Any:
        return int(text) if numbers and text.removeprefix("-").isdecimal() else text

    lines = [
        {
            **line,
            "split": names.get(slot.split, slot.split),
            "value": label(line["value"]) if line["action"] == "relabel" else line["value"],
            "original_label": label(line["original_label"]),
        }
        for slot, line in contents.lines.items()
    ]
    rows = pd.Series(edits.rows(contents), dtype="Int64")
    columns = {"row": rows.where(rows >= 0)}
    for name in (*SHOWN, *contents.header[len(COLUMNS) :]):
        values = [None if (value := line.get(name, "")) == "" else value for line in lines]
        if name in _ALWAYS or any(value is not None for value in values) or (name == "split" and samples.split_totals):
            columns[name if name != "row" else "row (2)"] = pd.Series(values, dtype=object)
    table = pd.DataFrame(columns).astype({"item": "int64"})
    table.attrs["path"] = edits.path
    return table
