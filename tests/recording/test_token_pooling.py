"""The last token, pooling functions with a mask, and what "auto" does with a causal model."""

import numpy as np
import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader

from explorer import ExplorerError, Session
from tests.recording.text_models import alone, bert, gpt2, make_texts, make_tokenizer

TEXTS, TOKENIZER = make_texts(24), make_tokenizer()


def padded(side):
    tokenizer = make_tokenizer(pad_token="[PAD]", padding_side=side)
    return DataLoader(TEXTS, 8, collate_fn=lambda texts: tokenizer(texts, padding=True, return_tensors="pt"))


def hidden(model, pool, layer=-1):
    return alone(lambda ids: pool(model(ids, output_hidden_states=True).hidden_states[layer][0]), TOKENIZER, TEXTS)


def length_correlation(rows):
    axis = np.linalg.svd(rows - rows.mean(0), full_matrices=False)[0][:, 0]
    return abs(np.corrcoef(axis, [1 / len(text.split()) for text in TEXTS])[0, 1])


@pytest.mark.parametrize("side", ["left", "right"])
def test_last_is_the_last_real_token(side):
    model = gpt2(hf.GPT2Model)
    rows = Session(model, padded(side), pool="last").activations("(output)")
    assert_allclose(rows, hidden(model, lambda tokens: tokens[-1]), atol=1e-5)


def test_a_feature_map_has_no_last_token():
    with pytest.raises(ExplorerError, match="takes the last token"):
        Session(nn.Sequential(nn.Conv2d(1, 2, 3)), torch.rand(8, 1, 6, 6)).activations("0", pool="last")


@pytest.mark.parametrize("side", ["left", "right"])
def test_auto_takes_the_last_token_where_the_mean_would_show_the_length(side):
    model = gpt2(sink=True)
    session = Session(model, padded(side))
    assert length_correlation(session.activations("h.0", pool="mean")) > 0.99
    assert_allclose(session.activations("h.0"), hidden(model, lambda tokens: tokens[-1], 1), atol=1e-5)
    assert_allclose(session.activations("ln_f"), hidden(model, lambda tokens: tokens[-1]), atol=1e-5)
    embeddings = alone(lambda ids: model.transformer.wte(ids)[0].mean(0), TOKENIZER, TEXTS)
    assert_allclose(session.activations("wte"), embeddings, atol=1e-5)


def test_auto_keeps_the_mean_in_an_encoder_whose_first_token_is_as_large():
    torch.manual_seed(0)
    config = hf.T5Config(vocab_size=50, d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2)
    model, texts = hf.T5EncoderModel(config).eval(), [f"[END] {text}" for text in TEXTS]
    model.shared.weight.data[2, 3] = 500
    rows = Session(model, texts, tokenizer=TOKENIZER).activations("(output)")
    assert_allclose(rows, alone(lambda ids: model(ids)[0][0].mean(0), TOKENIZER, texts), atol=1e-5)


def test_all_checkpoints_of_a_run_are_pooled_alike_and_a_saved_session_remembers_how(tmp_path):
    early = gpt2()
    torch.save(early.state_dict(), tmp_path / "step=0.pt")
    torch.save(gpt2(sink=True).state_dict(), tmp_path / "step=9.pt")
    assert Session(early, TEXTS, tokenizer=TOKENIZER, checkpoint=tmp_path / "step=0.pt").activations("ln_f").any()
    session = Session(gpt2(), TEXTS, tokenizer=TOKENIZER, checkpoint=tmp_path / "step=*.pt")
    assert_allclose(session.at("step=0").activations("ln_f"), hidden(early, lambda tokens: tokens[-1]), atol=1e-5)
    opened = Session.open(session.save(tmp_path / "saved"))
    pooling = {layer.name: layer.auto_pooling for layer in opened._source.layers}
    assert (pooling["transformer.wte"], pooling["transformer.h.1"]) == ("mean of tokens", "last token")


class MaskedSum(nn.Module):
    def forward(self, tokens, attention_mask):
        return (tokens * attention_mask[..., None]).sum(1)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x, m: (x * m[..., None]).sum(1),
        lambda x, dim=1, mask=None: (x * mask[..., None]).sum(dim),
        lambda x, *, mask: x.masked_fill(~mask[..., None], 0).sum(1),
        MaskedSum(),
    ],
)
def test_a_function_that_takes_the_mask_gets_it_and_runs_on_whole_batches(pool):
    model = bert()
    session = Session(model, padded("right"), pool=pool, layers=["encoder.layer.1"])
    assert_allclose(session.activations("layer.1"), hidden(model, lambda tokens: tokens.sum(0)), atol=1e-4)
    assert not session._source.notes


def test_without_padding_the_mask_is_all_true_and_an_optional_argument_is_left_alone():
    model, ids = bert(), torch.randint(3, 50, (8, 5))
    session, expected = Session(model, ids), model(ids).last_hidden_state.sum(1).detach()
    assert_allclose(session.activations("layer.1", pool=MaskedSum()), expected, atol=1e-4)
    assert_allclose(session.activations("layer.1", pool=lambda x, dim=1: x.sum(dim)), expected, atol=1e-4)


def test_a_model_that_looks_ahead_after_its_first_mixing_layer_is_not_causal():
    model, tokenizer, texts = gpt2(sink=True, layers=3), make_tokenizer(), make_texts(6)
    model.transformer.h[0].mlp.register_forward_hook(lambda _, __, output: output + output.roll(-1, 1))
    session = Session(model, texts, tokenizer=tokenizer, batch_size=1)
    assert session.activations("transformer.h.1") == pytest.approx(session.activations("transformer.h.1", pool="mean"))
