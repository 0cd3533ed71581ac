"""Giving text to a model: through `tokenizer=`, or through the one that a SentenceTransformer holds."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from explorer.base.errors import DataError
from explorer.data.batch_roles import Signature, arguments
from explorer.data.texts import text_columns
from explorer.data.token_padding import pad_tokens
from explorer.modules.trees import to_device

_NO_LIMIT = 10**9
"""A tokenizer that knows no longest input states a larger one than this."""


def check_tokenizer(tokenizer: Any) -> None:
    if tokenizer is not None and not (callable(tokenizer) and hasattr(tokenizer, "decode")):
        name = repr(tokenizer) if isinstance(tokenizer, str) else "name"
        raise DataError(
            f"tokenizer= takes a Hugging Face tokenizer, such as AutoTokenizer.from_pretrained({name}), not a "
            f"{type(tokenizer).__name__}. For another kind, call it in forward=lambda model, batch: ..."
        )


def model_config(model: nn.Module) -> Any:
    """The Hugging Face config of the model or of the first model inside it, or None."""
    configs = (vars(module).get("config") for module in model.modules())
    return next((config for config in configs if hasattr(config, "is_encoder_decoder")), None)


def decoder_start_token(model: nn.Module) -> int | None:
    """The token with which an encoder-decoder begins to generate."""
    config = model_config(model)
    if config is None or not config.is_encoder_decoder:
        return None
    tokens = (getattr(config, f"{name}_token_id", None) for name in ("decoder_start", "pad", "bos"))
    return next((token for token in tokens if token is not None), None)


class TextInput:
    """`model` is the module that is called, without its wrappers."""

    def __init__(self, model: nn.Module, tokenizer: Any) -> None:
        self._model, self.tokenizer = model, tokenizer
        self.embeds_sentences = any(kind.__name__ == "SentenceTransformer" for kind in type(model).__mro__)
        self.notes: list[str] = []
        """On the texts that it has been given so far."""

    def columns(self, batch: Any) -> dict[Any, list[str]]:
        """The one or two columns of text that the model is to read. None if the batch has its tokens already."""
        has_tokens = isinstance(batch, Mapping) and "input_ids" in batch
        return {} if has_tokens or (self.tokenizer is None and not self.embeds_sentences) else text_columns(batch)

    def arguments(self, batch: Any, signature: Signature, device: torch.device) -> tuple[tuple[Any, ...], Any]:
        columns = list(self.columns(batch).values())
        if self.embeds_sentences:
            return (to_device(self._sentence_features(columns), device),), {}
        tokens = to_device(self._tokenize(columns), device)
        taken = {name: name for name in tokens if name in signature.names[1:] or signature.any_keyword}
        args, kwargs = arguments(tokens, signature, taken)
        return args, {name: value for name, value in kwargs.items() if not args or name != "input_ids"}

    def sentence_embedding(self, features: Any) -> dict[str, Any]:
        """What `encode` returns, of all that a SentenceTransformer's `forward` does."""
        embedding, width = features["sentence_embedding"], getattr(self._model, "truncate_dim", None)
        return {"sentence_embedding": embedding if width is None else embedding[:, :width]}

    def _tokenize(self, columns: list[list[str]]) -> dict[str, Any]:
        config, tokenizer = model_config(self._model), self.tokenizer
        limits = (getattr(tokenizer, "model_max_length", None), getattr(config, "max_position_embeddings", None))
        limit = min((limit for limit in limits if limit and 0 < limit < _NO_LIMIT), default=None)
        tokens = dict(tokenizer(*columns, truncation=limit is not None, max_length=limit, return_attention_mask=True))
        for row, ids in enumerate(tokens["input_ids"]):
            if not ids:  # An empty text, from a tokenizer that adds no tokens of its own.
                start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
                for name, column in tokens.items():
                    column[row] = [{"input_ids": start, "attention_mask": 1}.get(name, 0)]
        # Padded here, since many decoders' tokenizers have no padding token, or put it on the left.
        pad = next((id_ for owner in (config, tokenizer) if (id_ := getattr(owner, "pad_token_id", None))), 0)
        padded = pad_tokens(tokens, pad)
        self._note_limit(padded, limit)
        return padded

    def _sentence_features(self, columns: list[list[str]]) -> dict[str, Any]:
        if len(columns) > 1:
            raise DataError("the data has pairs of texts, and a SentenceTransformer embeds one. Pass one column.")
        model: Any = self._model
        prompt = model.prompts.get(model.default_prompt_name)
        if hasattr(model, "preprocess"):
            features = model.preprocess(columns[0], prompt=prompt)
        else:  # Its name in older releases.
            features = model.tokenize([(prompt or "") + text for text in columns[0]])
        self._note_limit(features, getattr(model, "max_seq_length", None))
        return dict(features)

    def _note_limit(self, tokens: Mapping[str, Any], limit: int | None) -> None:
        if not self.notes and "input_ids" in tokens and tokens["input_ids"].shape[-1] == limit:
            self.notes.append(f"The model takes at most {limit:,} tokens, so longer texts are cut to that.")
