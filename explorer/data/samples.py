"""The table of rows: items, labels, predictions and metadata, side by side."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.base.hashing import digest
from explorer.base.notes import Note
from explorer.data.class_order import ClassOrder, match_classes
from explorer.data.labels import ClassNames, Labels, Task, name_classes, read_labels
from explorer.data.predictions import NoPredictions, Outputs, Predictions, WrongWidth, predict
from explorer.data.token_rows import PLACE_COLUMNS, TokenItems

TASKS = ("auto", "multiclass", "multilabel", "regression", None)
OWN_COLUMNS = ("row", "item", "label", "label_name", "prediction", "prediction_name", "confidence", "loss", "text")

LossReader = Callable[[NDArray[np.intp]], NDArray[np.float32]]
"""For some rows, the (rows, classes) loss that each class code would have as the label."""


@dataclass(frozen=True)
class Samples:
    """What is known of each row besides its activations."""

    table: pd.DataFrame
    """Indexed by row. Always has `item`; where they apply, `split`, `path`, `label`, `label_name`, `prediction`,
    `prediction_name`, `confidence`, `loss` and `text`; then the metadata. A multi-label row holds a tuple of class
    numbers. Without files, `path` may be one of the `metadata_columns`."""
    label_kind: Task | None
    """What the labels are, or None without labels."""
    task: Task | None
    """What the predictions are, or None without predictions. For "multiclass", `loss` is -log p(label)."""
    note: str
    """Why there are no predictions, as a sentence for the user. Empty when there are some."""
    class_names: tuple[str, ...]
    """What to show for each class code."""
    class_values: tuple[Any, ...]
    """What `table` holds for each class code."""
    label_codes: NDArray[np.int32] | None
    """Each row's index in `class_names`, or -1 where its label is missing. Only for "multiclass" labels."""
    prediction_codes: NDArray[np.int32] | None
    """The same for the predictions of a "multiclass" task."""
    metadata_columns: tuple[str, ...]
    total: int
    """How many items `limit` drew the rows from. Without a limit, the number of rows."""
    digest: str
    """Changes whenever the labels, the predictions or the excluded rows do."""
    split_totals: Mapping[str, int] = field(default_factory=dict)
    """`total` for each split, in the order of their rows. `item` counts within the split. Empty without splits."""
    class_losses: LossReader | None = field(default=None, compare=False)
    """None where the model's outputs are not kept."""
    excluded_rows: NDArray[np.intp] | None = None
    """The rows that the user has excluded. They stay in the table, and are left out of the scores."""
    reviewed: NDArray[np.bool_] | None = None
    """Marks the rows that the user has relabelled or kept. A column of that name may be the user's own."""
    tokens: TokenItems | None = field(default=None, compare=False)
    """Where the rows are tokens or patches. Then `table` also has `source_row`, and their places are metadata."""

    def has(self, column: str) -> bool:
        """Whether the table has this column as one of its own, and not as metadata of the same name."""
        return column in self.table and column not in self.metadata_columns

    @property
    def excluded(self) -> NDArray[np.bool_]:
        mask = np.zeros(len(self.table), bool)
        if self.excluded_rows is not None:
            mask[self.excluded_rows] = True
        return mask

    @property
    def counted_codes(self) -> NDArray[np.int32] | None:
        """`label_codes`, with -1 for the excluded rows too."""
        return None if self.label_codes is None else np.where(self.excluded, np.int32(-1), self.label_codes)

    @property
    def split_codes(self) -> NDArray[np.integer[Any]]:
        """Each row's place in `split_totals`, or 0 without splits."""
        return self.table["split"].cat.codes.to_numpy() if self.split_totals else np.zeros(len(self.table), np.int8)

    @property
    def items(self) -> pd.DataFrame:
        """The columns that say what each row is: `item`, and where they apply `split` and a token's place."""
        places = [] if self.tokens is None else ["source_row", *PLACE_COLUMNS[self.tokens.noun]]
        return self.table.filter([*(["split"] if self.split_totals else []), "item", *places])


@dataclass(frozen=True)
class RowData:
    """What a pass found out about its rows."""

    items: NDArray[np.int64]
    total: int
    labels: NDArray[Any] | None = None
    outputs: Outputs | None = None
    texts: Sequence[str] | None = None
    note: str = ""
    """Why there are no outputs or no labels."""
    paths: Sequence[str | None] | None = None
    """The file names that came in the batches."""


@dataclass(frozen=True)
class Annotations:
    """What the user and the data set say about the rows. None of it changes what is captured."""

    task: str | None = "auto"
    class_names: ClassNames | None = None
    found_names: ClassNames | None = None
    """The data set's own class names, dropped if they do not fit."""
    metadata: pd.DataFrame | None = None
    """Indexed by item."""
    model_names: Sequence[str] | None = None
    """What the model calls its outputs."""
    model_task: Task | None = None
    """What the model says that its outputs are, which counts where there are no labels to tell."""
    paths: pd.Series | None = None
    """The items' files, indexed by item."""
    notes: Sequence[Note] = ()
    """On how the metadata was read and matched to the items."""

    @property
    def class_order(self) -> ClassOrder:
        return match_classes(self.found_names if self.class_names is None else self.class_names, self.model_names)

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise DataError(f"no task {self.task!r}. Choose one of {', '.join(map(repr, TASKS))}.")
        if isinstance(self.class_names, str):
            raise DataError(f"class_names= takes a list or a dict of names, not the one string {self.class_names!r}.")
        if self.class_names is not None:
            names = self.class_names
            plain = dict(names) if isinstance(names, Mapping) else [str(name) for name in names]
            object.__setattr__(self, "class_names", plain)


def make_samples(rows: RowData, annotations: Annotations) -> Samples:
    task, given, order = annotations.task, annotations.class_names, annotations.class_order
    width = None if rows.outputs is None else rows.outputs.shape[1]
    labels = None if rows.labels is None else read_labels(rows.labels, task, width)
    predictions, note = _predictions(rows, labels, task, order, annotations.model_task)
    if predictions is not None:
        labels = predictions.labels
    classes = predictions.classes if predictions else labels.classes if labels else []
    named = name_classes(classes, order.names)
    if named is None and predictions is not None and order.model_names and all(isinstance(c, str) for c in classes):
        named = list(classes)
    if named is None and predictions is not None and order.names is None and classes:
        named = name_classes(classes, order.model_names)
    if given is not None and named is None:
        raise DataError(
            f"class_names= has {len(given):,} names, which do not cover the classes {classes[0]!r} to {classes[-1]!r}. "
            "Give a name for each class, as a list in class order or as a dict by label."
        )

    columns: dict[str, Any] = {"item": np.array(rows.items)}
    for name, part in (("label", labels), ("prediction", predictions)):
        if part is not None:
            columns[name] = label_column(part.kind, part.values, classes)
            if named and named != classes:
                columns[f"{name}_name"] = label_column(part.kind, part.values, named)
    if predictions is not None:
        scores = {"confidence": predictions.confidence, "loss": predictions.loss}
        columns |= {name: values for name, values in scores.items() if values is not None}
    content = digest({name: np.asarray(column) for name, column in columns.items()}, classes, named)
    if rows.texts is not None:
        columns["text"] = list(rows.texts)
    if annotations.paths is not None:
        columns = {"item": columns["item"], "path": annotations.paths.loc[rows.items].tolist()} | columns
    metadata = _metadata_columns(annotations.metadata, rows.items, columns)
    table = pd.DataFrame(columns | metadata).rename_axis("row")

    return Samples(
        table=table,
        label_kind=labels.kind if labels else None,
        task=predictions.kind if predictions else None,
        note=note,
        class_names=tuple(named or map(str, classes)),
        class_values=tuple(classes),
        label_codes=labels.values if labels and labels.kind == "multiclass" else None,
        prediction_codes=predictions.values if predictions and predictions.kind == "multiclass" else None,
        metadata_columns=tuple(name for name in metadata if name != "text"),
        total=rows.total,
        digest=content,
        class_losses=predictions.class_losses if predictions else None,
    )


def _predictions(
    rows: RowData, labels: Labels | None, task: str | None, order: ClassOrder, model_task: Task | None
) -> tuple[Predictions | None, str]:
    if task is None:
        return None, "No predictions: task=None."
    kind = model_task if model_task and labels is None and task == "auto" else task
    try:
        if rows.outputs is None or (labels is None and rows.note and kind == "auto"):
            raise NoPredictions(rows.note)
        return predict(rows.outputs, labels, kind, order), ""
    except NoPredictions as why:
        if task != "auto":
            raise DataError(f"task={task!r} does not fit: {why}. Pass task=None to go without predictions.") from None
        advice = " If they are class scores, pass task=." if isinstance(why, WrongWidth) else ""
        return None, f"No predictions: {why}.{advice}"


def label_column(kind: str, values: NDArray[Any], classes: Sequence[Any]) -> Any:
    if kind == "regression":
        return values[:, 0] if values.shape[1] == 1 else pd.Series(list(map(tuple, values.tolist())), dtype=object)
    if kind == "multilabel":
        sets = [
            None if np.isnan(row).all() else tuple(classes[at] for at in np.flatnonzero(row > 0.5).tolist())
            for row in values
        ]
        return pd.Series(sets, dtype=object)
    known = pd.Series(classes)
    if (values < 0).any() and known.dtype.kind == "i":
        known = known.astype("Int64")
    return known.reindex(values).reset_index(drop=True)


def free_name(name: str, taken: Container[str]) -> str:
    """What to call a column of metadata whose own name may be taken."""
    return free_name(f"metadata_{name}", taken) if name in taken else name


def _metadata_columns(metadata: pd.DataFrame | None, items: NDArray[np.int64], own: Collection[str]) -> dict[str, Any]:
    if metadata is None:
        return {}
    columns = {}
    for name, column in metadata.loc[items].reset_index(drop=True).items():
        title = str(name)
        if title == "text" and title not in own:
            column = column.astype(object).fillna("").astype(str)
        elif title in OWN_COLUMNS or title in own:
            title = free_name(title, {*OWN_COLUMNS, *metadata.columns})
        columns[title] = column
    return columns
