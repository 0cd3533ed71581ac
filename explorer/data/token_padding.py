"""Padding token ids that come without padding, as a tokenizer or a mapped Hugging Face Dataset gives them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

IGNORED_LABEL = -100


def pad_if_ragged(batch: Any) -> Any:
    """The batch as it is, unless its `input_ids` or the like still differ in length."""
    if not isinstance(batch, Mapping) or "input_ids" not in batch:
        return batch
    ragged = any(_are_sequences(batch.get(name)) for name in ("input_ids", "decoder_input_ids", "labels"))
    return pad_tokens(batch) if ragged else batch


def pad_tokens(batch: Mapping[Any, Any], pad: int = 0) -> dict[Any, Any]:
    """Pad each column of token values on the right, and add the masks that say so. Other columns stay as they are."""
    padded = dict(batch)
    lengths = [len(ids) for ids in batch["input_ids"]]
    for name, column in batch.items():
        by_token = _are_sequences(column) and (
            name in ("labels", "decoder_input_ids", "decoder_attention_mask") or list(map(len, column)) == lengths
        )
        if by_token:
            rows = [torch.as_tensor(row, dtype=torch.long if not len(row) else None) for row in column]
            ids = str(name).endswith("input_ids")
            padded[name] = pad_sequence(rows, True, pad if ids else IGNORED_LABEL if name == "labels" else 0)
            if ids:
                mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
                padded.setdefault(name.replace("input_ids", "attention_mask"), mask)
    return padded


def _are_sequences(column: Any) -> bool:
    """Whether it is a list with a vector of numbers for each item."""

    def is_vector(row: Any) -> bool:
        if isinstance(row, Tensor | np.ndarray):
            return row.ndim == 1 and (isinstance(row, Tensor) or row.dtype.kind in "biuf")
        return isinstance(row, list) and all(isinstance(value, int | float) for value in row)

    return isinstance(column, list) and all(map(is_vector, column))
