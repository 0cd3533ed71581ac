"""Where the view's JavaScript and CSS are."""

from functools import cache
from pathlib import Path

from explorer.web.bundle import bundle

_STATIC = Path(__file__).parent / "static"


def script(entry: str) -> str:
    """The module `entry`, after all the files in panels/, which add their own tabs."""
    return bundle(_STATIC / entry, *sorted((_STATIC / "panels").glob("*.js")))


@cache
def stylesheet() -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted((_STATIC / "styles").glob("*.css")))
