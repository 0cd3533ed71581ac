"""Closing the views that a notebook cell made, when that cell runs again."""

import weakref
from typing import Any

from IPython import get_ipython

_made: weakref.WeakKeyDictionary[Any, tuple[str, object]] = weakref.WeakKeyDictionary()
"""For each view, its cell and that cell's run."""


def replace_earlier_views(view: Any) -> None:
    """A cell is known by its id or, where the notebook sends none, by its code."""
    shell: Any = get_ipython()
    if (run := getattr(getattr(shell, "displayhook", None), "exec_result", None)) is None:
        return
    metadata = (getattr(shell, "parent_header", None) or {}).get("metadata", {})
    ids = metadata.get("cellId"), metadata.get("colab", {}).get("cell_id"), getattr(run.info, "cell_id", None)
    cell = next(filter(None, ids), run.info.raw_cell)
    for earlier, (its_cell, its_run) in list(_made.items()):
        if its_cell == cell and its_run is not run.info:
            del _made[earlier]
            earlier.close()
    _made[view] = cell, run.info
