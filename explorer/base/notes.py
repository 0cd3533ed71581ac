"""What a user must be told in order to read a session's rows rightly."""

import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = False
    """Whether the rows may not be what the user meant. Other notes only say how they were made."""


def announce(notes: Iterable[Note]) -> None:
    """Print each note, or warn at the line of the user's code that led to it."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "explorer":
        frame, level = frame.f_back, level + 1
    for note in notes:
        if note.warning:
            warnings.warn(note.text, stacklevel=level)
        else:
            print(note.text)
