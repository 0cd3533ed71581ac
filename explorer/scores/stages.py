"""One bar for work that has several parts."""

from explorer.base.progress import Progress


def stage(progress: Progress, name: str, position: int, parts: int, length: int = 1) -> Progress:
    """A `Progress` for the part that starts at `position` of `parts` and takes `length` of them."""
    return lambda _, done: progress(name, (position + length * done) / parts)
