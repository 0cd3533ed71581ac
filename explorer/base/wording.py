"""The pieces that messages are made of: short lists, counts, sizes and suggestions."""

import difflib
from collections.abc import Callable, Iterable


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a tensor's name cannot drive a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def some(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return separator.join(texts[:limit]) + rest


def did_you_mean(wanted: str, known: Iterable[str], show: Callable[[str], str] = repr, most: int = 1) -> str:
    """A sentence, after a space, that suggests the nearest known names. Empty if none is near."""
    near = dict.fromkeys(map(show, difflib.get_close_matches(wanted, list(known), most)))
    return f" Did you mean {' or '.join(near)}?" if near else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if nbytes < 1000:
            return f"{nbytes:.0f} B" if unit == "B" else f"{nbytes:.1f} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
