"""What `layers=` takes, in a session and in the monitor: names, patterns and types. It needs no torch."""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TypeAlias

from explorer.base.errors import LayerError
from explorer.base.wording import some
from explorer.modules.layers import INPUT, OUTPUT, RECEIVED, module_of

Selector: TypeAlias = str | re.Pattern[str] | type
Selectors: TypeAlias = Selector | Iterable[Selector]


def select_layers(
    layers: Selectors, types: Mapping[str, str], resolve: Callable[[str], str], classes: Mapping[str, type]
) -> list[str]:
    """The full names of the chosen layers, in the order of the selectors, each of which must match something.

    A string is a layer's name or the end of one, or else a glob pattern, or else the name of a type.

    Args:
        layers: One selector or several.
        types: Each layer's type name, by the layer's name.
        resolve: Gives the full name for a plain name, and raises for whatever matches nothing.
        classes: Each module's class, by the module's name. Without a model it is empty, and types match by name.
    """
    modules = {name: kind for name, kind in types.items() if name not in (INPUT, OUTPUT) and RECEIVED not in name}
    chosen: list[str] = []
    for selector in layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]:
        if isinstance(selector, type):
            found = _of_class(selector, modules, classes)
        elif isinstance(selector, re.Pattern):
            found = _named(selector.search, modules)
            if not found:
                raise LayerError(f"No layer's name matches {selector.pattern!r}. They are {some(filter(None, types))}.")
        elif isinstance(selector, str) and not any(f".{name}".endswith(f".{selector}") for name in types):
            found = _by_glob(selector, modules) or [name for name, kind in modules.items() if kind == selector]
        else:
            found = []
        chosen += [name for name in found if name not in chosen] if found else [resolve(selector)]  # type: ignore[arg-type]
    return chosen


def list_types(types: Mapping[str, str]) -> str:
    return ", ".join(sorted(set(types.values())))


def _named(matches: Callable[[str], object], names: Iterable[str]) -> list[str]:
    """A pattern that matches a module matches all its calls. The model itself has no name to match."""
    return [name for name in names if name and (matches(name) or matches(module_of(name)))]


def _by_glob(pattern: str, names: Iterable[str]) -> list[str]:
    """Like a name, a pattern may leave out leading parts."""
    if not set(pattern) & set("*?["):
        return []
    whole = _named(lambda name: fnmatchcase(name, pattern), names)
    return whole or _named(lambda name: fnmatchcase(name, f"*.{pattern}"), names)


def _of_class(wanted: type, types: Mapping[str, str], classes: Mapping[str, type]) -> list[str]:
    if classes:
        found = [name for name in types if issubclass(classes[module_of(name)], wanted)]
    else:
        family = _names_of_subclasses(wanted)
        found = [name for name, kind in types.items() if kind in family]
    if not found:
        raise LayerError(f"No layer is a {wanted.__name__}. The layers' types are {list_types(types)}.")
    return found


def _names_of_subclasses(parent: type) -> set[str]:
    return {parent.__name__}.union(*map(_names_of_subclasses, type.__subclasses__(parent)))
