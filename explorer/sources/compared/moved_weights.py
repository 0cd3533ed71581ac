"""How far two models' weights are apart, by layer. The first's wait in a file, so only one model is in memory."""

import tempfile
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError, StoreError
from explorer.modules.layers import module_of, prefixes
from explorer.sources.compared import Pair, to_run
from explorer.sources.edited import live_parts
from explorer.sources.source import Source


def moved_weights(pair: Pair, layers: Sequence[str]) -> NDArray[np.float64]:
    """For these layers of the first model, in running order: ‖after − before‖ / ‖before‖, or NaN without weights.

    A layer has the parameters that are used after the one before it has finished. It runs the models.
    """
    if any(model.input_kind is None for model in pair.models):
        raise DataError("they need two sessions of whole items that both have their models.")
    order = {layer.name: at for at, layer in enumerate(pair.models[0].layers)}
    ends, sums = [order[name] for name in layers], np.zeros((2, len(layers) + 1))
    firsts: dict[str, int] = {}
    for name, at in reversed(order.items()):
        firsts |= dict.fromkeys(_owners(module_of(name)), at)
    our_prefix, their_prefix = _wrapper_prefixes(*next(iter(pair.same_layers.items())))
    try:
        with tempfile.TemporaryFile() as file:
            kept = {}
            for name, values in _parameters(pair.sides[0]):
                kept[name] = file.tell(), values.shape
                values.tofile(file)
            for name, values in _parameters(pair.sides[1]):
                own = our_prefix + name.removeprefix(their_prefix)
                start, shape = kept.get(own, (0, None))
                if shape == values.shape:
                    file.seek(start)
                    before = np.fromfile(file, np.float32, values.size)
                    used = next(firsts[owner] for owner in _owners(own) if owner in firsts)
                    sums[:, bisect_left(ends, used)] += _squares(values.ravel() - before), _squares(before)
    except OSError as error:
        raise StoreError(
            f"comparing them needs a temporary file: {error}. Point TMPDIR at a disk with room."
        ) from error
    return np.sqrt(sums[0] / np.where(sums[1] > 0, sums[1], np.nan))[:-1]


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
