"""Short, safe text about names and sizes that come from a file."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a tensor's name cannot drive a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def some(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return separator.join(texts[:limit]) + rest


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
