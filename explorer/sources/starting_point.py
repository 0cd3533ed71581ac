"""Starting a series at a checkpoint that works, since the latest may be damaged or still being written."""

import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

from explorer.base.errors import ExplorerError

_Loaded = TypeVar("_Loaded")


def first_that_loads(
    names: Sequence[str], load: Callable[[str], _Loaded], fault: type[ExplorerError]
) -> tuple[str, _Loaded]:
    """The first name that loads, with a warning for each before it. If none does, the first one's error."""
    failures: dict[str, ExplorerError] = {}
    for name in names:
        try:
            loaded = load(name)
        except fault as error:
            failures[name] = error
            continue
        for skipped, why in failures.items():
            warnings.warn(f"Starting at checkpoint {name}, since {skipped} does not load: {why}", stacklevel=4)
        return name, loaded
    raise failures[names[0]]
