"""The table of rows as the edits leave it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.hashing import digest
from explorer.base.threads import spans
from explorer.data.samples import Samples, free_name, label_column

EDIT_COLUMNS = ("original_label", "original_label_name", "reviewed", "excluded")
TAG_PREFIX = "tag_"
_SLAB = 1 << 20


@dataclass(frozen=True)
class RowEdits:
    labels: NDArray[np.int32]
    """Each row's new class code, or -1 where it is not relabelled."""
    kept: NDArray[np.bool_]
    excluded: NDArray[np.bool_]
    tags: Mapping[str, NDArray[np.bool_]]
    more_classes: Mapping[Any, str]
    """The names, by value, of new labels that no row of this sample had. Their codes follow the others."""


def apply_edits(samples: Samples, edits: RowEdits) -> Samples:
    """A kind of edit gets its column once some row has it."""
    relabelled, columns = edits.labels >= 0, dict[str, Any]()
    if relabelled.any():
        before, samples = samples, _relabelled(samples, edits)
        codes = np.full(len(relabelled), -1) if before.label_codes is None else before.label_codes
        columns["original_label"] = label_column("multiclass", codes, before.class_values)
        if "label_name" in samples.table:
            columns["original_label_name"] = label_column("multiclass", codes, before.class_names)
    if (reviewed := relabelled | edits.kept).any():
        columns["reviewed"], samples = reviewed, dataclasses.replace(samples, reviewed=reviewed)
    if edits.excluded.any():
        columns["excluded"], rows = edits.excluded, np.flatnonzero(edits.excluded)
        samples = dataclasses.replace(samples, excluded_rows=rows, digest=digest(samples.digest, "excluded", rows))
    columns |= {f"{TAG_PREFIX}{name}": mask for name, mask in sorted(edits.tags.items())}
    return with_columns(samples, columns)


def with_columns(samples: Samples, columns: Mapping[str, Any]) -> Samples:
    """The columns are listed as metadata. Metadata that has one of their names gets "metadata_" before it."""
    if not columns:
        return samples
    taken = {*samples.table, *columns}
    renamed = {name: free_name(name, taken) for name in samples.metadata_columns if name in columns}
    table = pd.concat([samples.table.rename(columns=renamed), pd.DataFrame(columns, samples.table.index)], axis=1)
    names = (*(renamed.get(name, name) for name in samples.metadata_columns), *columns)
    return dataclasses.replace(samples, table=table, metadata_columns=names)


def _relabelled(samples: Samples, edits: RowEdits) -> Samples:
    rows, table = np.flatnonzero(edits.labels >= 0), samples.table.copy()
    old = samples.label_codes
    codes = edits.labels if old is None else np.where(edits.labels < 0, old, edits.labels)
    values = (*samples.class_values, *edits.more_classes)
    names = (*samples.class_names, *edits.more_classes.values())
    for column, classes in (("label", values), ("label_name", names)):
        new = label_column("multiclass", codes, classes)
        if column in table:
            table[column] = new
        elif column.replace("label", "prediction") in table:
            table.insert(list(table).index("prediction"), column, new)
    if samples.prediction_codes is not None:
        if "loss" not in table:
            table.insert(list(table).index("confidence") + 1, "loss", np.float32("nan"))
        loss = table["loss"].to_numpy(np.float32, copy=True)
        loss[rows] = _losses(samples, rows, codes[rows])
        table["loss"] = loss
    return dataclasses.replace(
        samples,
        table=table,
        label_kind="multiclass",
        label_codes=codes,
        class_values=values,
        class_names=names,
        digest=digest(samples.digest, codes),
    )


def _losses(samples: Samples, rows: NDArray[np.intp], codes: NDArray[np.int32]) -> NDArray[np.float32]:
    """Without the model's outputs, only the predicted class has a known probability."""
    assert samples.prediction_codes is not None
    with np.errstate(all="ignore"):
        predicted = -np.log(samples.table["confidence"].to_numpy(np.float32)[rows])
    losses = np.where(codes == samples.prediction_codes[rows], predicted, np.float32("nan"))
    if samples.class_losses is not None:
        known = np.flatnonzero(codes < len(samples.class_values))
        for span in spans(len(known), _SLAB // len(samples.class_values)):
            part = known[span]
            losses[part] = samples.class_losses(rows[part])[np.arange(len(part)), codes[part]]
    return losses
