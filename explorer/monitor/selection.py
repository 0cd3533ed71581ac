"""Which layers to record."""

import difflib
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from torch import nn

from explorer.base.errors import LayerError

Selector = str | re.Pattern[str] | type[nn.Module]

DEFAULT_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.RNN, nn.LSTM, nn.GRU)


def select_layers(modules: Mapping[str, nn.Module], layers: Selector | Iterable[Selector] | None) -> list[str]:
    """The names that any selector matches, in the model's order. Each selector must match something."""
    if layers is None:
        chosen = {name for name, module in modules.items() if isinstance(module, DEFAULT_TYPES)}
        if not chosen:
            raise LayerError(
                "The model has no Linear, convolution or recurrent layer. Choose others with layers=, "
                f"by name or by type. It has {_types(modules)}."
            )
    else:
        selectors = layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
        chosen = {name for selector in selectors for name in _matches(modules, selector)}
        if not chosen:
            raise LayerError("layers is empty. Give names, patterns or module types, or leave it out.")
    return [name for name in modules if name in chosen]


def _matches(modules: Mapping[str, nn.Module], selector: Selector) -> list[str]:
    names = [name for name in modules if name]
    if isinstance(selector, type):
        found = [name for name, module in modules.items() if isinstance(module, selector)]
        complaint = f"No layer is a {selector.__name__}. The model has {_types(modules)}."
    elif isinstance(selector, re.Pattern):
        found = [name for name in names if selector.search(name)]
        complaint = f"No layer's name matches {selector.pattern!r}. Names look like {names[:4]}."
    elif isinstance(selector, str):
        found = [selector] if selector in modules else _by_name(modules, names, selector)
        near = difflib.get_close_matches(selector, names, 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Names look like {names[:4]}, and * stands for any text."
        complaint = f"No layer matches {selector!r}. {hint}"
    else:
        found, complaint = [], f"layers takes names, patterns and module types, not a {type(selector).__name__}."
    if not found:
        raise LayerError(complaint)
    return found


def _by_name(modules: Mapping[str, nn.Module], names: list[str], pattern: str) -> list[str]:
    whole = [name for name in names if fnmatchcase(name, pattern)]
    ends = [name for name in names if fnmatchcase(name, f"*.{pattern}")]
    if not whole and len(ends) > 1 and not set(pattern) & set("*?["):
        raise LayerError(f"{pattern!r} could be any of {ends}. Give one in full, or '*.{pattern}' for them all.")
    return whole or ends or [name for name in modules if type(modules[name]).__name__ == pattern]


def _types(modules: Mapping[str, nn.Module]) -> str:
    return ", ".join(sorted({type(module).__name__ for module in modules.values()}))
