"""Whether two sessions' rows are the same items in the same order, whatever the models and their preprocessing."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from explorer.base.errors import DataError
from explorer.base.hashing import digest
from explorer.edits import RowKeys
from explorer.edits.fingerprints import distances, share_nearer
from explorer.edits.same_data import OTHER_BITS, RECOGNIZED_BY_FILE, SAME_BITS
from explorer.sources.arrays import ArraySource
from explorer.sources.compared.shared_labels import class_keys
from explorer.sources.edited import row_keys, unedited
from explorer.sources.source import Source

_COMPARED_ROWS = 500
_MOST_NEW_LABELS = 0.3
_ADVICE = "Give both the same data in the same order, with the same limit=."


def check_rows(first: Source, second: Source) -> None:
    """What must hold even if the user vouches for the items."""
    ours, theirs = first.samples, second.samples
    if len(ours.table) != len(theirs.table):
        raise DataError(f"one session has {len(ours.table):,} rows and the other {len(theirs.table):,}. {_ADVICE}")
    if (ours.tokens or theirs.tokens) and not ours.items.astype(str).equals(theirs.items.astype(str)):
        raise DataError("these rows are not the same tokens. Use the same tokenizer or grid, or compare the items.")


def check_items(first: Source, second: Source) -> str | None:
    """Raise a DataError, or return a doubt that remains."""
    if (items := first.samples.tokens) is not None and (others := second.samples.tokens) is not None:
        if digest(items.pictures, items.sentences) != digest(others.pictures, others.sentences):
            raise _refusal("their texts or pictures differ")
        if items.pictures is not None or items.sentences is not None:
            return None
    ours, theirs = (row_keys(unedited(source)) for source in (first, second))
    if len(ours.splits) > 1 and len(theirs.splits) > 1:
        _require_equal("split", *(np.array(keys.splits)[keys.samples.split_codes].tolist() for keys in (ours, theirs)))
    arrays = any(isinstance(unedited(source), ArraySource) for source in (first, second))
    if not arrays and len(ours.splits) == len(theirs.splits):
        _require_equal("item", ours.items.tolist(), theirs.items.tolist())
    if _same_names("file", _stems(ours), _stems(theirs)) or _same_names("id", ours.ids, theirs.ids):
        return None
    recognized = _recognized(ours, theirs)
    if recognized:
        return None
    by_labels, things = _labels_agree(ours, theirs), "pictures" if ours.kind == "p" else "texts"
    if recognized is None:
        return None if by_labels else "Nothing tells whether the rows are the same items, so that is taken on trust."
    if by_labels or any(keys.augmented(split) for keys in (ours, theirs) for split in keys.splits):
        return f"The two sessions' {things} do not look alike. They are taken to be the same items, prepared otherwise."
    raise _refusal(f"their {things} differ")


def _refusal(reason: str) -> DataError:
    return DataError(
        f"these sessions do not have the same items in the same order: {reason}. {_ADVICE} "
        "If they do, pass check=False."
    )


def _require_equal(what: str, ours: Sequence[object], theirs: Sequence[object]) -> None:
    for row, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        if one != other:
            raise _refusal(f"row {row} has the {what} {one!r} in one and {other!r} in the other")


def _stems(keys: RowKeys) -> list[str] | None:
    """A copy of the data may have another format."""
    return keys.paths and [re.sub(r"\.\w{1,5}$", "", path).replace("\\", "/") for path in keys.paths]


def _same_names(what: str, ours: Sequence[str] | None, theirs: Sequence[str] | None) -> bool:
    """Names of which the two have none in common may be of two schemes, and tell nothing."""
    if not ours or not theirs or not (set(ours) & set(theirs)) - {""}:
        return False
    _require_equal(what, ours, theirs)
    return len(set(ours)) > len(ours) / 2


def _recognized(ours: RowKeys, theirs: RowKeys) -> bool | None:
    """Whether each row's picture or text is that of the other's row. None if they cannot tell."""
    rows = np.arange(len(ours.items))
    if not ours.kind or ours.kind != theirs.kind:
        return None
    one, other = ours.fingerprints(rows), theirs.fingerprints(rows)
    if min(len(np.unique(each)) for each in (one, other)) < 2:
        return None
    apart, thing = distances(one, other), "picture" if ours.kind == "p" else "text"
    shared = (Counter(one.tolist()) & Counter(other.tolist())).total()
    prepared_alike = max(shared / len(rows), float(np.mean(apart <= SAME_BITS))) > 0.9
    if prepared_alike and len(moved := np.flatnonzero(apart > OTHER_BITS)):
        raise _refusal(f"row {moved[0]} has another {thing} in each, and so have {len(moved) - 1:,} more")
    if prepared_alike:
        return True
    some = slice(None, None, math.ceil(len(one) / _COMPARED_ROWS))
    return bool(np.quantile(share_nearer(one[some], other[some], apart[some]), 0.75) <= RECOGNIZED_BY_FILE)


def _labels_agree(ours: RowKeys, theirs: RowKeys) -> bool:
    """Whether they speak for the same order, which labels that come class by class do not. A few may be corrected."""
    both = ours.samples, theirs.samples
    if both[0].label_codes is None or both[1].label_codes is None:
        return False
    keys = class_keys(*both)
    one, other = (np.array([*own, ""])[samples.label_codes] for own, samples in zip(keys, both, strict=True))
    if not set(keys[0]) & set(keys[1]):
        return False
    differing = np.flatnonzero((one != other) & (one != "") & (other != ""))
    shuffled = Counter(one.tolist()) == Counter(other.tolist())
    if len(differing) > (0 if shuffled else _MOST_NEW_LABELS * len(one)):
        raise _refusal(f"{len(differing):,} rows have another label in each, first row {differing[0]}")
    return bool(np.sum(one[1:] != one[:-1]) > 2 * len(set(one.tolist())) + 2 * len(differing))
