"""The tokens of arrays that were given as (items, tokens, features)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError, LayerError
from explorer.base.notes import Note, announce
from explorer.base.wording import counted, some
from explorer.data.labels import as_array
from explorer.data.samples import Annotations
from explorer.data.token_rows import TokenItems, TokenOptions, choose_tokens
from explorer.data.token_samples import TokenSample, allowed_rows, owners_of, token_samples
from explorer.sources.arrays import ArraySource
from explorer.sources.source import Source


def array_tokens(of_items: Source, source: ArraySource, options: TokenOptions) -> ArraySource:
    """`of_items` is `source` with the user's edits. A token of only zeros or NaN in every array is padding."""
    if options.where is not None:
        raise DataError("where= looks for a word, and arrays do not say which word each token is. Leave it out.")
    layers, notes = _with_tokens(source, options)
    count, length = next(iter(layers.values())).shape[:2]
    real = np.array([np.any([_has_values(tokens[row]) for tokens in layers.values()], 0) for row in range(count)])
    extra = 0 if options.grid is None else length - math.prod(options.grid)
    if extra < 0:
        raise DataError(f"grid={options.grid} has more cells than the arrays have tokens, {length:,}. Check it.")
    if padding := int(np.count_nonzero(~real)):
        notes.append(Note(f"{counted(padding, 'token')} of only zeros or NaN count as padding, and are no rows."))
    if extra:
        notes.append(Note(f"The first {counted(extra, 'token')} of each item are taken for class or register tokens."))
    real[:, :extra] = False
    real &= allowed_rows(of_items.samples, options)[:, None]
    if not real.any():
        raise DataError("these tokens are all zeros or NaN. Check the arrays.")
    counts = real.sum(1)
    rows, numbers = choose_tokens(counts, options.limit)
    columns = np.nonzero(real)[1][np.cumsum(counts)[rows] - counts[rows] + numbers]
    pictures = None if source.thumbnails is None else source.thumbnails[np.unique(rows)]
    items = TokenItems(owners_of(rows), options.grid, pictures)
    labels = None if options.labels is None else _labels(options.labels, real.shape)[rows, columns]
    sample = TokenSample(rows, columns - extra, counts, items, None, labels)
    samples = token_samples(of_items.samples, sample, Annotations("auto", options.class_names))
    arrays = {name: tokens[rows, columns] for name, tokens in layers.items()}
    for array in arrays.values():
        array.flags.writeable = False
    announce(notes)
    found = ArraySource(arrays, samples, None, notes, source.cache)
    found.title, found.of_items = f"{source.title}, {items.noun}", of_items
    return found


def has_tokens(shapes: Mapping[str, Sequence[int]]) -> list[str]:
    return [name for name, shape in shapes.items() if len(shape) == 3]


def _with_tokens(source: ArraySource, options: TokenOptions) -> tuple[dict[str, NDArray[np.float32]], list[Note]]:
    wanted = list(source.shapes) if options.layers is None else source.select(options.layers)
    if not (names := has_tokens({name: source.shapes[name] for name in wanted})):
        raise LayerError("tokens need an array of (items, tokens, features), and none of these has three axes.")
    length = source.shapes[names[-1]][1]
    kept = [name for name in names if source.shapes[name][1] == length]
    left_out = [name for name in wanted if name not in kept]
    notes = [Note(f"Left out, for not being (items, {length:,} tokens, features): {some(left_out)}.")] * bool(left_out)
    return {name: source.activations(name).reshape(source.shapes[name]) for name in kept}, notes


def _has_values(tokens: NDArray[np.float32]) -> NDArray[np.bool_]:
    return np.any((tokens != 0) & ~np.isnan(tokens), axis=1)


def _labels(given: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    if callable(given) or (labels := as_array(given)).shape != shape:
        raise DataError(f"labels= takes an array with a label for each token, of shape {shape}.")
    return labels
