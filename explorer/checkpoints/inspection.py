"""A checkpoint's table of contents, as text."""

from collections import Counter
from collections.abc import Sequence

from explorer.base.wording import counted, dtype_name, printable, size, some
from explorer.checkpoints.entries import Entry
from explorer.checkpoints.files import File
from explorer.checkpoints.flat import is_flat
from explorer.checkpoints.opening import open_checkpoint
from explorer.checkpoints.options import Checkpoint
from explorer.checkpoints.values import ExtraState, Shapeless, Unreadable

_MAX_NAME_COLUMN = 100


def describe(checkpoint: Checkpoint) -> str:
    """The layout, ranks, tensors, dtypes and sizes. No weights are read."""
    opened = open_checkpoint(checkpoint)
    contents, entries = opened.contents, opened.entries
    tensors = [entry.tensor for entry in entries if not isinstance(entry.tensor, Shapeless)]
    dtypes = Counter(dtype_name(tensor.dtype) for tensor in tensors)
    values, nbytes = sum(tensor.numel for tensor in tensors), sum(tensor.nbytes for tensor in tensors)
    facts = {
        "checkpoint": str(opened.path),
        "layout": contents.layout,
        "ranks": str(contents.ranks),
        "files": f"{len(contents.files):,} ({size(sum(File.at(path).size for path in contents.files))})",
        "tensors": f"{len(tensors):,} ({counted(values, 'value')}, {size(nbytes)})",
        "dtypes": ", ".join(f"{name} ({count:,})" for name, count in dtypes.most_common()),
        "saved at": some(f"{key[-1]} {value}" for key, value in contents.counters.items()),
        "not listed": some(contents.skipped),
    }
    notes = [*contents.notes, *([f"{contents.caveat}."] if contents.caveat else [])]
    if any(map(is_flat, entries)):
        notes.append("Flat parameters have no names or shapes: to merge them, pass --model MODULE:FACTORY.")
    lines = [f"{title:<12}{fact}" for title, fact in facts.items() if fact]
    return "\n".join(printable(line.replace("\n", "\\n")) for line in [*lines, *notes, "", *_table(entries)])


def _table(entries: Sequence[Entry]) -> list[str]:
    rows = [("name", "dtype", "shape", "size"), *map(_row, entries)]
    name, dtype, shape = (min(max(len(row[column]) for row in rows), _MAX_NAME_COLUMN) for column in range(3))
    return [f"{row[0]:<{name}}  {row[1]:<{dtype}}  {row[2]:<{shape}}  {row[3]:>9}".rstrip() for row in rows]


def _row(entry: Entry) -> tuple[str, str, str, str]:
    name, tensor = entry.name or "(the whole file)", entry.tensor
    if isinstance(tensor, Unreadable):
        return name, "", tensor.what + ("; needs --allow-pickle" if tensor.needs_pickle else ""), ""
    if isinstance(tensor, ExtraState):
        return name, "", "not a tensor", ""
    return name, dtype_name(tensor.dtype), str(tensor.shape), size(tensor.nbytes)
