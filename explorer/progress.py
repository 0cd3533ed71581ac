"""How long work reports on itself, and how it is stopped."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called often with a stage's name and the share of it that is done. It stops the work by raising `Cancelled`."""


class Cancelled(Exception):
    """Raised by a `Progress` callback whose result nobody wants any more."""


def silent(stage: str, done: float) -> None:
    """The `Progress` that shows nothing."""
