"""Which layer of one model stands for a layer of another."""

from collections import Counter
from collections.abc import Sequence

from explorer.modules.layers import Layer, prefixes
from explorer.sources.source import Source


def same_layers(ours: Sequence[Layer], theirs: Sequence[Layer]) -> dict[str, str]:
    """By name, once a prefix that a wrapper adds is dropped, as a classifier's `bert.` or PEFT's `base_model.model.`.

    It is empty unless half of the smaller model's layers pair up, since two architectures may share a few names.
    """
    best: dict[str, str] = {}
    for inner, outer, turned in ((ours, theirs, False), (theirs, ours, True)):
        names, known = {layer.name for layer in inner}, {layer.name: layer for layer in outer}
        splits = ((prefix, name.removeprefix(prefix)) for name in known for prefix in prefixes(name))
        for prefix, _ in Counter(prefix for prefix, rest in splits if rest in names).most_common(1):
            found = {
                layer.name: other.name
                for layer in inner
                if (other := known.get(prefix + layer.name)) is not None and _alike(layer, other)
            }
            best = max(best, {b: a for a, b in found.items()} if turned else found, key=len)
    return best if 2 * len(best) >= min(len(ours), len(theirs)) else {}


def counterparts(ours: Source, theirs: Source) -> dict[str, str]:
    """For each of our layers the same one, or else their main layer that is about as deep."""
    main = [layer.name for layer in theirs.layers if layer.main] or [theirs.default_layer]
    steps, passed, found = max(1, sum(layer.main for layer in ours.layers) - 1), 0, {}
    for layer in ours.layers:
        found[layer.name] = main[round(min(passed, steps) / steps * (len(main) - 1))]
        passed += layer.main
    return found | {ours.default_layer: theirs.default_layer} | same_layers(ours.layers, theirs.layers)


def _alike(one: Layer, other: Layer) -> bool:
    """Their positions may differ in number, with the size of the input."""
    return len(one.shape) == len(other.shape) and (not one.shape or bool({*one.shape} & {*other.shape}))
