"""Byte counts as people write them."""

import re

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def parse_size(text: str) -> int | None:
    """The bytes in "500MB", "1.5 G" or "4GiB". None if it is no size."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?\s*", text.lower())
    if match is None:
        return None
    number, unit, binary = match.groups()
    return int(float(number) * (1024 ** list(_UNITS).index(unit) if binary else _UNITS[unit]))
