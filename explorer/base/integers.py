"""Telling a whole number from what only passes for one."""

from numbers import Integral


def is_whole(value: object) -> bool:
    """NumPy's integers are, and True and False are not."""
    return isinstance(value, Integral) and not isinstance(value, bool)
