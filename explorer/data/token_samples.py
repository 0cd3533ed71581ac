"""The table of rows that are tokens or patches."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.base.hashing import digest
from explorer.data.samples import Annotations, RowData, Samples, make_samples
from explorer.data.token_rows import TokenItems, TokenOptions


@dataclass(frozen=True)
class TokenSample:
    """The chosen tokens. It is the same in every layer and at every checkpoint."""

    source_rows: NDArray[np.int64]
    places: NDArray[np.int64]
    """Each one's position among its item's real tokens, or its cell's number, line by line."""
    counts: NDArray[np.int64]
    """By row of the items' session, how many tokens there were to choose from."""
    items: TokenItems
    names: "pd.Categorical[str] | None" = None
    labels: NDArray[Any] | None = None


def allowed_rows(samples: Samples, options: TokenOptions) -> NDArray[np.bool_]:
    """The items whose tokens may be chosen."""
    allowed = ~samples.excluded
    if options.rows is not None:
        allowed &= np.isin(np.arange(len(allowed)), options.rows)
    if not allowed.any():
        raise DataError("there are no items to take tokens from: rows= is empty, or all of them are excluded.")
    return allowed


def owners_of(source_rows: NDArray[np.int64]) -> NDArray[np.int32]:
    return np.unique(source_rows, return_inverse=True)[1].astype(np.int32)


def token_samples(
    of_items: Samples,
    sample: TokenSample,
    annotations: Annotations,
    outputs: NDArray[np.float32] | None = None,
    losses: NDArray[np.float32] | None = None,
) -> Samples:
    """`annotations` and `outputs` go with the tokens' own labels. `losses` are a language model's."""
    rows, parent = sample.source_rows, of_items.table

    def inherited(name: str) -> Any:
        # As categories, a text is held once however many tokens it has.
        return (parent[name].astype("category") if name in ("text", "path") else parent[name]).array.take(rows)

    columns = {"source_row": rows} | {name: inherited(name) for name in ("split", "item", "path") if of_items.has(name)}
    metadata = _places(sample)
    if sample.labels is None and outputs is None:
        codes = None if of_items.label_codes is None else of_items.label_codes[rows]
        judged = dataclasses.replace(of_items, task=None, note="", label_codes=codes, prediction_codes=None)
        columns |= {name: inherited(name) for name in ("label", "label_name") if of_items.has(name)}
    else:
        lacking = "the model's output is not a score for each class at each place" * (outputs is None)
        judged = make_samples(RowData(rows, len(rows), sample.labels, outputs, note=lacking), annotations)
        columns |= {name: column for name, column in judged.table.items() if name != "item"}
        if of_items.has("label"):
            metadata["item_label"] = inherited("label_name" if of_items.has("label_name") else "label")
    if losses is not None:
        columns["loss"] = losses
    if of_items.has("text"):
        columns["text"] = inherited("text")
    for name in of_items.metadata_columns:
        metadata[f"item_{name}" if name in columns or name in metadata else name] = inherited(name)
    by_split = np.bincount(of_items.split_codes, sample.counts, len(of_items.split_totals)).astype(int).tolist()
    return dataclasses.replace(
        judged,
        table=pd.DataFrame(columns | metadata).rename_axis("row"),
        metadata_columns=tuple(metadata),
        total=sum(by_split),
        digest=digest(judged.digest, rows, sample.places, losses),
        split_totals=dict(zip(of_items.split_totals, by_split, strict=False)),
        class_losses=None,
        excluded_rows=None,
        reviewed=None if judged.reviewed is None else judged.reviewed[rows],
        tokens=dataclasses.replace(sample.items, own_labels=sample.labels is not None),
    )


def _places(sample: TokenSample) -> dict[str, Any]:
    if sample.items.grid is not None:
        return dict(zip(("grid_y", "grid_x"), np.divmod(sample.places, sample.items.grid[1]), strict=True))
    names: Mapping[str, Any] = {} if sample.names is None else {"token": sample.names}
    return {**names, "position": sample.places}
