"""Where a forward pass's masks turn up, and which of them belongs to which layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from explorer.modules.trees import Path
from explorer.recording.survey.masks import find_masks
from explorer.recording.survey.origins import OriginTracker


@dataclass(frozen=True)
class MaskSite:
    call: str | None
    """The call that is the first to be handed the mask, or None if it is in the batch."""
    path: Path
    entries: frozenset[Path]
    """The tensors of the batch that its tokens come from."""
    of_labels: bool


@dataclass(frozen=True, eq=False)
class _Found:
    site: MaskSite
    real: Tensor
    bit: int
    origin: int
    """Its own bit and the origins of its tokens."""


class MaskFinder:
    """Is shown the batch and then each call's arguments, in one pass under `origins`."""

    def __init__(self, origins: OriginTracker, entries: Mapping[Path, Any], size: int) -> None:
        self._origins, self._size = origins, size
        self._entries = {path: origins.mark(leaf) for path, leaf in entries.items() if isinstance(leaf, Tensor)}
        self._found: list[_Found] = []

    def look(self, call: str | None, named: Mapping[Any, Any]) -> None:
        for path, mask in find_masks(named, self._size).items():
            if any(self._origins.of(mask.given) & known.bit for known in self._found):
                continue  # It is made from one that is known.
            origin = self._origins.of(*mask.tokens)
            # An encoder's output depends on more of the batch than its tokens, so only the shapes can tell there.
            own = [path for path, bit in self._entries.items() if bit & origin]
            if len(own) > 1 and call is not None:
                own = [path for path in own if self._entries[path] & self._origins.of(mask.given)]
                origin = self._origins.of(mask.given)
            bit = self._origins.mark(mask.given)
            site = MaskSite(call, path, frozenset(own), mask.of_labels)
            self._found.append(_Found(site, mask.real.cpu(), bit, origin | bit))

    def assign(self, layers: Mapping[str, tuple[int, int]]) -> tuple[dict[str, MaskSite], dict[MaskSite, Tensor]]:
        """Each layer's mask, given its origin and its number of tokens in running order; and all masks that count.

        A layer takes a mask of its length whose tokens it is computed from. A decoder is computed from its encoder's
        tokens too, so among several the one whose tokens come into play last wins.
        """
        first_use = {
            found: next((at for at, (origin, _) in enumerate(layers.values()) if origin & found.origin), len(layers))
            for found in self._found
        }
        chosen = {}
        for name, (origin, length) in layers.items():
            fitting = [found for found in self._found if found.real.shape[1] == length and origin & found.origin]
            if fitting:
                chosen[name] = max(fitting, key=lambda found: (first_use[found], not found.site.of_labels)).site
        return chosen, {f.site: f.real for f in self._found if not f.site.of_labels or f.site in chosen.values()}
