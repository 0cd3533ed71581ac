"""What every reader of tables returns."""

from dataclasses import dataclass

import pandas as pd

from explorer.base.notes import Note


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    notes: tuple[Note, ...] = ()
    """On what the file left open, and how it was read."""
    header_line: int | None = None
    """Where the header was found, in a format that does not mark it."""
