"""What to project with: a method and its parameters, checked once and named canonically."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from numbers import Real
from typing import Any, Self

import numpy as np

from explorer.base.errors import ProjectionError
from explorer.base.integers import is_whole
from explorer.base.wording import did_you_mean, some

METRICS = ("euclidean", "cosine")
ENGINES = ("fast", "umap-learn")

_DEFAULTS: dict[str, dict[str, Any]] = {
    "pca": {},
    "umap": {"engine": "fast", "metric": "euclidean", "n_neighbors": 15, "min_dist": 0.1, "spread": 1.0},
    "tsne": {"metric": "euclidean", "perplexity": 30.0},
}
METHODS = tuple(_DEFAULTS)
"""Each is also a module of this package, whose function `layout` takes a `LayoutJob`."""
# Raise a method's number when its earlier pictures must no longer be served, from the cache or from saved sessions.
_VERSIONS = {"pca": 1, "umap": 1, "tsne": 1}
_RANGES = {"spread": (1e-6, 1e6), "min_dist": (0, math.inf), "perplexity": (1, math.inf)}


@dataclass(frozen=True)
class Settings:
    """One way to project. Build it with `parse`."""

    method: str
    n_components: int
    seed: int
    _params: str
    """JSON with sorted keys, which is hashable even where umap-learn is given lists and dicts."""

    @classmethod
    def parse(cls, method: str, *, n_components: int = 2, seed: int = 0, **params: Any) -> Self:
        """Check the parameters and fill in the defaults, or raise a ProjectionError."""
        method = choice("method", method.lower().replace("-", "") if isinstance(method, str) else method, METHODS)
        n_components = whole("n_components", n_components, 2, 3)
        seed = whole("seed", seed, 0, 2**32 - 1)
        if "random_state" in params:
            raise ProjectionError("the seed is not called random_state here. Pass seed= instead.")
        filled = {**_DEFAULTS[method], **params}
        if method != "umap" or choice("engine", filled["engine"], ENGINES) == "fast":
            _refuse_unknown(method, params)
            choice("metric", filled.get("metric", "euclidean"), METRICS)
        filled |= {name: _checked(name, filled[name]) for name in _DEFAULTS[method]}
        if method == "umap" and filled["min_dist"] > filled["spread"]:
            raise ProjectionError(
                f"min_dist ({filled['min_dist']:g}) cannot exceed spread ({filled['spread']:g}). "
                "Lower min_dist or raise spread."
            )
        return cls(method, n_components, 0 if method == "pca" else seed, _to_json(filled))

    @property
    def params(self) -> dict[str, Any]:
        """The method's own parameters, with their defaults."""
        return json.loads(self._params, object_hook=_restore_array)

    @property
    def metric(self) -> str:
        return self.params.get("metric", "euclidean")

    @property
    def module(self) -> str:
        """The module of this package that computes the layout."""
        return "umap_learn" if self.params.get("engine") == "umap-learn" else self.method

    @property
    def key(self) -> str:
        """A name for caches: equal for settings that give the same picture."""
        library = _umap_learn_version() if self.module == "umap_learn" else ""
        digest = hashlib.sha256((self._params + library).encode()).hexdigest()[:20]
        return f"{self.method}-v{_VERSIONS[self.method]}-{self.n_components}d-seed{self.seed}-{digest}"


def choice(name: str, value: Any, options: tuple[str, ...]) -> str:
    """`value`, if it is one of the options."""
    if not isinstance(value, str) or value not in options:
        raise ProjectionError(
            f"no {name} {value!r}.{did_you_mean(str(value), options)} Choose from {some(map(repr, options), 12)}."
        )
    return value


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """`value`, if it is a whole number within the bounds."""
    if not is_whole(value) or not least <= int(value) <= most:
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ProjectionError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def _checked(name: str, value: Any) -> Any:
    """A parameter's value in its canonical type, if it is in range."""
    if name not in _RANGES:
        return whole(name, value, 2) if name == "n_neighbors" else value
    least, most = _RANGES[name]
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= min(most, 1e300):
        bounds = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ProjectionError(f"{name} must be a number {bounds}, not {value!r}.")
    return float(value)


def _refuse_unknown(method: str, params: Mapping[str, Any]) -> None:
    known = [*_DEFAULTS[method], "n_components", "seed"]
    for name in params:
        if name not in known:
            more = ' engine="umap-learn" takes all of that library\'s parameters.' if method == "umap" else ""
            raise ProjectionError(
                f"{method} has no parameter {name!r}.{did_you_mean(name, known)} "
                f"It takes {some(map(repr, known), 12)}.{more}"
            )


def _to_json(params: Mapping[str, Any]) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"array": value.tolist(), "dtype": value.dtype.str}
        if isinstance(value, np.generic):
            return value.item()
        raise ProjectionError(
            f"{value!r} cannot be a parameter, since a layout is cached under its parameters' values. "
            "Use numbers, strings, lists, dicts and arrays, or call umap-learn yourself on the activations."
        )

    return json.dumps(params, sort_keys=True, default=plain)


def _restore_array(entry: dict[str, Any]) -> Any:
    return np.array(entry["array"], entry["dtype"]) if entry.keys() == {"array", "dtype"} else entry


@cache
def _umap_learn_version() -> str:
    try:
        return metadata.version("umap-learn")
    except metadata.PackageNotFoundError:
        return ""
