"""How far two models' weights are apart, by layer. The first's wait in a file, so only one model is in memory."""

import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError, StoreError
from explorer.modules.layers import module_of, prefixes
from explorer.sources.compared import Pair, to_run
from explorer.sources.edited import live_parts
from explorer.sources.source import Source


def moved_weights(pair: Pair, layers: Sequence[str]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """For these layers of the first model, in running order: ‖after − before‖ / ‖before‖, or NaN without weights.

    Also marks the layers in which either model has a parameter that the other lacks, as after pruning or with an
    adapter. They get NaN, since the rest of their parameters would not tell how far they moved. It runs the models.
    """
    if any(model.input_kind is None for model in pair.models):
        raise DataError("they need two sessions of whole items that both have their models.")
    our_line = _line_finder(pair.models[0], layers)
    their_line = _line_finder(pair.models[1], [pair.same_layers[name] for name in layers])
    sums, unpaired = np.zeros((2, len(layers) + 1)), np.zeros(len(layers) + 1, bool)
    our_prefix, their_prefix = _wrapper_prefixes(*next(iter(pair.same_layers.items())))
    try:
        with tempfile.TemporaryFile() as file:
            kept = {}
            for name, values in _parameters(pair.sides[0]):
                kept[name] = file.tell(), values.shape
                values.tofile(file)
            for name, values in _parameters(pair.sides[1]):
                own = our_prefix + name.removeprefix(their_prefix)
                if own in kept and kept[own][1] == values.shape:
                    file.seek(kept.pop(own)[0])
                    before = np.fromfile(file, np.float32, values.size)
                    sums[:, our_line(own)] += _squares(values.ravel() - before), _squares(before)
                else:
                    unpaired[their_line(name)] = True
    except OSError as error:
        raise StoreError(
            f"comparing them needs a temporary file: {error}. Point TMPDIR at a disk with room."
        ) from error
    unpaired[[our_line(name) for name in kept]] = True
    return np.sqrt(sums[0] / np.where((sums[1] > 0) & ~unpaired, sums[1], np.nan))[:-1], unpaired[:-1]


def _line_finder(model: Source, layers: Sequence[str]) -> Callable[[str], int]:
    """From a parameter's name to its layer's place among `layers`, or to their number if it comes after them all.

    A layer has the parameters that are used after the one before it has finished.
    """
    order = {layer.name: at for at, layer in enumerate(model.layers)}
    ends = [order[name] for name in layers]
    firsts: dict[str, int] = {}
    for name, at in reversed(order.items()):
        firsts |= dict.fromkeys(_owners(module_of(name)), at)
    return lambda name: bisect_left(ends, next(firsts[owner] for owner in _owners(name) if owner in firsts))


def _parameters(source: Source) -> Iterator[tuple[str, NDArray[np.float32]]]:
    with live_parts(to_run(source))[0].running() as runner:
        for path, module in {"": runner.model, **runner.layers}.items():
            tensors = dict(module.named_parameters(recurse=False))
            # A quantized layer packs its tensors, and gives them through methods.
            packed = [name for name in ("weight", "bias") if callable(getattr(module, name, None))]
            if hasattr(module, "_packed_params"):
                tensors |= {name: own.dequantize() for name in packed if (own := getattr(module, name)()) is not None}
            for name, tensor in tensors.items():
                if tensor.is_floating_point() and not tensor.is_meta:
                    yield f"{path}.{name}".lstrip("."), tensor.detach().float().cpu().numpy()


def _owners(name: str) -> list[str]:
    """The name, and those of the modules around it out to the model."""
    return [name, *(prefix[:-1] for prefix in reversed(prefixes(name)))]


def _wrapper_prefixes(own: str, theirs: str) -> tuple[str, str]:
    """What each model has before the name that they share."""
    shared = min(own, theirs, key=len)
    return own.removesuffix(shared), theirs.removesuffix(shared)


def _squares(values: NDArray[np.float32]) -> float:
    return float(np.einsum("i,i->", values, values, dtype=np.float64))
