"""Whether lines of an edits file were made for this split, whatever the model, the sample and the transforms."""

import math
import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from explorer.edits.csv_format import Line, whole_number
from explorer.edits.fingerprints import distances, share_nearer
from explorer.edits.row_keys import RowKeys, short_hash

_WITNESS = re.compile(r"(\d{1,18}):(\w*):(\w*)")
_FINGERPRINT = re.compile(r"[pt][0-9a-f]{8}")
_COMPARED_ROWS = 500
_RECOGNIZED = 0.02
"""The share of other rows that may fit a witness's fingerprint better than its own row does."""
RECOGNIZED_BY_FILE = 0.2
"""The same where the file names agree, so that another model may crop the pictures."""
SAME_BITS, OTHER_BITS = 1, 8


class OtherData(Exception):
    """Says how the lines differ from the split."""


def check_split(lines: Mapping[int, Line], rows: NDArray[np.intp], keys: RowKeys, split: str) -> str | None:
    """Raise `OtherData`, or return a doubt that remains. `rows` has each line's row, or -1."""
    for number, line in lines.items():
        if line["split_size"] and whole_number(line["split_size"]) != keys.sizes[split]:
            raise OtherData(f"line {number} is for {line['split_size']} items, and this has {keys.sizes[split]:,}")
    present = {
        number: (line, row) for (number, line), row in zip(lines.items(), rows.tolist(), strict=True) if row >= 0
    }
    labelled = any(keys.labels[row] for row in keys.rows_in(split).tolist())
    for number, (line, row) in present.items():
        if difference := _difference(line, row, keys, labelled=labelled):
            raise OtherData(f"line {number} says that item {keys.items[row]} has {difference}")
    by_file = any(line["path"] and keys.paths for line, _ in present.values())
    checks = list(dict.fromkeys(line["data_check"] for line in lines.values() if line["data_check"]))
    if not checks and any(line["fingerprint"] for line, _ in present.values()):
        checks = [""]  # The line that held the check was deleted, so the edited items are the only witnesses.
    doubts = [_check_witnesses(check, present, keys, split, by_file=by_file) for check in checks]
    by_id = any(line["id"] and keys.id_columns for line, _ in present.values())
    return None if by_file or by_id else next(filter(None, doubts), None)


def same_file(first: str, second: str) -> bool:
    """By the name and the folder that it is in, since the rest may have moved."""
    ends = zip(*(re.split(r"[/\\]", path)[:-3:-1] for path in (first, second)), strict=False)
    return first == second or all(same_text(*pair) for pair in ends)


def same_text(cell: str, text: str) -> bool:
    """Also where a spreadsheet has rounded a number, or saved a letter that its code page lacks as "?"."""
    if cell == text:
        return True
    if "?" in cell:
        return re.fullmatch(re.escape(cell).replace(r"\?", "[^\0-~]"), text) is not None
    try:
        if rounded := re.fullmatch(r"\d(?:[.,](\d+))?E\+\d+", cell, re.IGNORECASE):
            return math.isclose(float(cell.replace(",", ".")), float(text), rel_tol=10 ** -len(rounded[1] or "0"))
        return float(cell.replace(",", ".")) == float(text)
    except ValueError:
        return False


def _difference(line: Line, row: int, keys: RowKeys, *, labelled: bool) -> str | None:
    if line["path"] and keys.paths and keys.paths[row] and not same_file(line["path"], keys.paths[row]):
        return f"the file {line['path']!r}, and here it has {keys.paths[row]!r}"
    ids = [column[row] for column in keys.id_columns if column[row]]
    if line["id"] and ids and not any(same_text(line["id"], each) or same_file(line["id"], each) for each in ids):
        return f"the id {line['id']!r}, and here it has {ids[0]!r}"
    was, label = line["original_label"], keys.labels[row]
    if was and labelled and not same_text(was, label) and was != keys.class_names.get(label):
        return f"the label {was!r}, and here it has {repr(label) if label else 'none'}"
    return None


def _check_witnesses(
    check: str, lines: Mapping[int, tuple[Line, int]], keys: RowKeys, split: str, *, by_file: bool
) -> str | None:
    witnesses = _WITNESS.findall(check)
    rows = keys.find(split, [int(item) for item, _, _ in witnesses]).tolist()
    seen = [(row, label, cell) for row, (_, label, cell) in zip(rows, witnesses, strict=True) if row >= 0]
    labels = [(label, short_hash(keys.labels[row])) for row, label, _ in seen if label and keys.labels[row]]
    if wrong := sum(was != now for was, now in labels):
        raise OtherData(f"{wrong} of the {len(labels)} items that it noted as a check have other labels here")

    def comparable(cell: str) -> bool:
        return cell[:1] == keys.kind and _FINGERPRINT.fullmatch(cell) is not None and int(cell[1:], 16) != 0

    noted = {row: cell for row, _, cell in seen if comparable(cell)}
    edited = {number: line_row for number, line_row in lines.items() if comparable(line_row[0]["fingerprint"])}
    if len(noted) <= len(witnesses) / 2:  # As under a sampler, which may leave the witnesses out.
        noted |= {row: line["fingerprint"] for line, row in list(edited.values())[:_COMPARED_ROWS]}
    if not noted:
        return None if len(set(labels)) > 1 else "only the number of items could be compared"

    things = "pictures" if keys.kind == "p" else "texts"
    was, now = _bits(list(noted.values())), keys.fingerprints(np.array(list(noted)))
    own, others = distances(was, now), keys.rows_in(split)
    others = others[:: math.ceil(len(others) / _COMPARED_ROWS)]
    better = share_nearer(was, keys.fingerprints(others), own)
    fixed = check.startswith("fixed") and keys.is_fixed(split)
    if np.median(better) > (RECOGNIZED_BY_FILE if by_file else _RECOGNIZED):
        if fixed:
            raise OtherData(f"the {len(noted)} items that it noted as a check are other {things} here")
        return f"the {things} differ, as they would under random augmentation"
    if fixed and edited and (own <= SAME_BITS).all():
        now = keys.fingerprints(np.array([row for _, row in edited.values()]))
        moved = distances(_bits([line["fingerprint"] for line, _ in edited.values()]), now) > OTHER_BITS
        if moved.any():
            number = list(edited)[int(moved.argmax())]
            raise OtherData(f"line {number} has the fingerprint of another {things[:-1]} than its item")
    return None


def _bits(cells: list[str]) -> NDArray[np.uint32]:
    return np.array([int(cell[1:], 16) for cell in cells], np.uint32)
