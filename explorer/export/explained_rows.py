"""The rows whose heat maps an exported file holds: the model's mistakes, and those that the findings name."""

import contextlib
import itertools
import json
import math
from collections.abc import Sequence
from typing import Any

from explorer.base.errors import ExplorerError, StoreError
from explorer.base.integers import is_whole
from explorer.scores import Study
from explorer.scores.compared import PairStudy
from explorer.sources.compared import pair_of
from explorer.view.request import Request
from explorer.view.state import State

_USUAL_ROWS = 100
_USUAL_SECONDS = 20
_BYTES_A_ROW = 20_000
_ON_A_CARD = 6


def most_rows(asked: Any) -> int:
    """What `heat_maps=` allows."""
    if asked is None or asked is True:
        return _USUAL_ROWS
    if asked is not False and not (is_whole(asked) and asked >= 0):
        raise StoreError(f"heat_maps= takes a number of rows, such as 100, or 0 for none, not {asked!r}.")
    return int(asked)


def heat_maps_request(study: Study, state: State, layers: Sequence[str], asked: Any) -> Request:
    """`study` is at the checkpoint to explain. Each list gives its first rows, in turns."""
    most, lists = most_rows(asked), [[] if state.focus is None else [state.focus]]
    if (pair := pair_of(study.source)) is None:
        lists += _of_one_model(study, state, layers, most)
    else:  # Both models get the same rows, and half as many each.
        changes, most = PairStudy(pair).changes_without_note(pair.default_layers), math.ceil(most / 2)
        lists += [rows.index.tolist() for _, rows in changes.groupby("change")]
    in_turns = (row for rows in itertools.zip_longest(*lists) for row in rows if row is not None)
    rows = list(dict.fromkeys(in_turns))[:most]
    limits = {"rows": rows, "bytes": most * _BYTES_A_ROW, "seconds": _USUAL_SECONDS if asked is None else None}
    return Request("heat_maps", study.source.checkpoint, options=json.dumps(limits))


def _of_one_model(study: Study, state: State, layers: Sequence[str], most: int) -> list[list[int]]:
    samples, lists = study.source.samples, list[list[int]]()
    with contextlib.suppress(ExplorerError):
        lists += study.findings(layers)["examples"].tolist()
    if samples.has("loss"):
        wrong = ~samples.excluded
        if samples.prediction_codes is not None and samples.label_codes is not None:
            wrong &= samples.prediction_codes != samples.label_codes
        lists.append(samples.table["loss"][wrong].dropna().nlargest(most).index.tolist())
    with contextlib.suppress(ExplorerError):
        lists.append(study.suspects(state.layer).query("score > 0.5").index[:most].tolist())
    for ranking in (lambda: study.outliers(state.layer), study.leaks, lambda: study.duplicates(state.layer)):
        with contextlib.suppress(ExplorerError):
            lists.append(ranking().index[:_ON_A_CARD].tolist())
    return lists
