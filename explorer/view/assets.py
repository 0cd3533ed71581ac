"""Where the view's JavaScript and CSS are."""

from functools import cache
from pathlib import Path

STATIC = Path(__file__).parent / "static"


@cache
def stylesheet() -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted((STATIC / "styles").glob("*.css")))
