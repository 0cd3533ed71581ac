"""How the inner loops are compiled.

numba notices a change to a kernel's own file only, so a kernel and the functions that it calls share a file.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numba

Result = TypeVar("Result")

# Not all of fastmath: the neighbor search compares with infinity.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "nnan", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile on first call, release the GIL, and keep the machine code on disk where that is possible."""
    try:
        # Beside the source, or in the user's cache directory when the install folder is read-only.
        compiled = numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        compiled = numba.njit(nogil=True, **_OPTIONS)(function)

    @wraps(function)
    def call(*args: Any) -> Result:
        try:
            return compiled(*args)
        except OSError:
            # A full disk: numba raises while saving, but has the code in memory by then.
            return compiled(*args)

    return call


def inlined(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile a part of a kernel."""
    options = {**_OPTIONS, "no_cpython_wrapper": True}
    return numba.njit(forceinline=True, **options)(function)
