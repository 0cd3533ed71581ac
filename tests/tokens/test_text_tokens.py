"""The truth is each text run alone through the model, with a plain hook."""

import numpy as np
import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader

from explorer import ExplorerError, Session
from tests.recording.text_models import bert, gpt2, make_texts, make_tokenizer, t5

TEXTS = make_texts(20)
LABELS = np.arange(20) % 2


def ids_of(text):
    return torch.tensor([make_tokenizer()(text)["input_ids"]])


def hooked(model, layer, texts=TEXTS, run=None):
    """Each text's (tokens, features)."""
    found = []
    hook = model.get_submodule(layer).register_forward_hook(
        lambda _, __, output: found.append((output[0] if isinstance(output, tuple) else output)[0].numpy())
    )
    with torch.no_grad():
        for text in texts:
            (run or model)(ids_of(text))
    hook.remove()
    return found


def assert_holds(tokens, layer, by_text):
    wanted = [by_text[row][at] for row, at in tokens.samples[["source_row", "position"]].to_numpy()]
    assert_allclose(tokens.activations(layer), wanted, atol=2e-5)


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    model = gpt2(layers=3, initializer_range=0.3)
    cache = tmp_path_factory.mktemp("cache")
    session = Session(model, TEXTS, tokenizer=make_tokenizer(), labels=LABELS, batch_size=6, cache=cache)
    return model, session, session.tokens()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("make", "layer"), [(bert, "encoder.layer.1"), (gpt2, "transformer.h.1")])
def test_each_real_token_is_a_row_and_padding_is_none(make, layer, side):
    model, tokenizer = make(), make_tokenizer(pad_token="[PAD]", padding_side=side)
    tokens = Session(model, TEXTS, tokenizer=tokenizer, batch_size=6).tokens()
    assert tokens.samples["token"].tolist() == " ".join(TEXTS).split()
    assert_holds(tokens, layer, hooked(model, layer))


def test_of_a_model_with_a_decoder_only_the_encoder_has_the_tokens():
    model = t5()
    tokens = Session(model, TEXTS, tokenizer=make_tokenizer(pad_token="[PAD]")).tokens()
    assert_holds(tokens, "encoder.block.1", hooked(model, "encoder.block.1", run=model.encoder))
    assert not [name for name in tokens.layers if name.startswith("decoder")]


class Tagger(nn.Module):
    """Nothing masks its padding."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.gru, self.tags = nn.Embedding(50, 8, 0), nn.GRU(8, 6, batch_first=True), nn.Linear(6, 3)

    def forward(self, ids):
        return self.tags(self.gru(self.words(ids))[0])


def test_padding_that_no_mask_marks_is_known_by_its_id():
    model, ids = Tagger(), nn.utils.rnn.pad_sequence([ids_of(text)[0] for text in TEXTS], batch_first=True)
    tokens = Session(model, ids).tokens()
    assert len(tokens.samples) == (ids > 0).sum()
    assert_holds(tokens, "gru", hooked(model, "gru"))


def test_the_loss_is_that_of_the_token_given_those_before_it(language):
    model, _, tokens = language
    wanted = []
    for ids in map(ids_of, TEXTS):
        wanted += [
            np.nan,
            *nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], reduction="none").tolist(),
        ]
    assert_allclose(tokens.samples["loss"], wanted, atol=1e-4)
    assert tokens.samples["label"].tolist() == LABELS[tokens.samples["source_row"]].tolist()


def test_a_masked_language_model_has_no_loss_and_no_lens():
    tokens = Session(bert(hf.BertForMaskedLM), TEXTS, tokenizer=make_tokenizer(pad_token="[PAD]")).tokens()
    assert "loss" not in tokens.samples
    with pytest.raises(ExplorerError, match="predicts each next token"):
        tokens.logit_lens(0)


def test_the_logit_lens_is_the_head_on_each_block(language):
    model, _, tokens = language
    shortest = min(range(20), key=lambda row: len(TEXTS[row]))
    for source_row in (3, shortest):
        row = tokens.samples.query(f"source_row == {source_row}").index[0]
        lens, following = tokens.logit_lens(row, k=2), ids_of(TEXTS[source_row])[0, 1]
        assert lens.index.tolist() == [f"transformer.h.{block}" for block in range(3)]
        for layer, found in lens.iterrows():
            state = torch.from_numpy(hooked(model, layer, [TEXTS[source_row]])[0][0])
            p = model.lm_head(model.transformer.ln_f(state)).softmax(0).detach()
            assert list(found["tokens"]) == make_tokenizer().convert_ids_to_tokens(p.topk(2).indices)
            assert_allclose(
                [*found["probabilities"], found["next_probability"]], [*p.topk(2).values, p[following]], 1e-4
            )
            assert found["next_rank"] == 1 + (p > p[following]).sum()


def test_where_keeps_a_whole_word(language):
    model, session, _ = language
    tokens = session.tokens(where="W1")
    assert tokens.samples["token"].tolist() == ["w1"] * " ".join(TEXTS).split().count("w1")
    assert_holds(tokens, "transformer.h.0", hooked(model, "transformer.h.0"))
    with pytest.raises(ExplorerError, match="no item has the word 'bank'"):
        session.tokens(where="bank")


def test_a_sample_is_the_same_in_every_layer_and_session(language):
    model, session, _ = language
    tokens = session.tokens(limit=37, layers=["transformer.h.0"])
    assert len(tokens.samples) == 37
    assert tokens.samples.equals(session.tokens(limit=37).samples)
    for layer in ("transformer.h.0", "transformer.h.2.mlp"):
        assert_holds(tokens, layer, hooked(model, layer))


def test_tags_in_the_batch_label_the_tokens():
    model, tokenizer = bert(hf.BertForTokenClassification, num_labels=3), make_tokenizer(pad_token="[PAD]")
    ids = [ids_of(text)[0].tolist() for text in TEXTS]
    data = [{"input_ids": own, "labels": [-100, *(token % 3 for token in own[1:])]} for own in ids]
    loader = DataLoader(data, 6, collate_fn=hf.DataCollatorForTokenClassification(tokenizer))
    samples = Session(model, loader).tokens().samples
    assert samples["label"].fillna(-100).tolist() == [label for item in data for label in item["labels"]]
    predicted = torch.cat([model(torch.tensor([own])).logits[0].argmax(1) for own in ids])
    assert samples["prediction"].tolist() == predicted.tolist()


def test_a_tagger_that_names_its_classes_predicts_without_labels():
    model = bert(hf.BertForTokenClassification, id2label=dict(enumerate(["O", "PER", "LOC"])))
    samples = Session(model, TEXTS, tokenizer=make_tokenizer(pad_token="[PAD]")).tokens().samples
    wanted = [model.config.id2label[tag] for text in TEXTS for tag in model(ids_of(text)).logits[0].argmax(1).tolist()]
    assert samples["prediction_name"].tolist() == wanted


def test_tokens_of_huge_norm_are_set_aside_and_that_is_said():
    tokens = Session(gpt2(sink=True), TEXTS, tokenizer=make_tokenizer()).tokens()
    with pytest.warns(UserWarning, match="Set aside.* 20 with over 5 times"):
        found = tokens.project("transformer.h.0", "pca")
    assert np.isnan(found[:, 0]).tolist() == (tokens.samples["position"] == 0).tolist()
    assert np.isfinite(tokens.activations("transformer.h.0")).all()


def test_splits_checkpoints_and_a_saved_session_keep_the_same_tokens(tmp_path):
    models, tokenizer = [bert(), bert()], make_tokenizer(pad_token="[PAD]")
    nn.init.normal_(models[1].encoder.layer[0].output.dense.weight)
    for epoch, model in enumerate(models):
        torch.save(model.state_dict(), tmp_path / f"epoch={epoch}.pt")
    data = {"train": TEXTS[:12], "val": TEXTS[12:]}
    session = Session(
        bert(), data, tokenizer=tokenizer, checkpoint=tmp_path / "epoch=*.pt", edits=tmp_path / "edits.csv"
    )
    session.exclude([1])
    tokens = session.tokens(limit=90)
    saved = Session.open(tokens.save(tmp_path / "saved"))
    assert 1 not in tokens.samples["source_row"].tolist()
    assert saved.samples.astype(str).equals(tokens.samples.astype(str))
    assert saved.thumbnail(5).tobytes() == tokens.thumbnail(5).tobytes()
    for model, name in zip(models, tokens.checkpoints, strict=True):
        for each in (tokens, saved):
            assert_holds(each.at(name), "encoder.layer.1", hooked(model, "encoder.layer.1"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda items, _: items.tokens(limit=0), "limit= takes a number"),
        (lambda items, _: items.tokens(where=3), "where= takes a word"),
        (lambda items, _: items.tokens(grid=(2, 2)), "grid= is for pictures"),
        (lambda items, _: items.tokens(rows=[]), "no items to take tokens from"),
        (lambda items, _: items.logit_lens(0), r"session.tokens\(\)"),
        (lambda _, tokens: tokens.tokens(), "tokens already"),
        (lambda _, tokens: tokens.tag([0], "x"), "for whole items"),
        (lambda _, tokens: tokens.explain(0), "for whole items"),
        (lambda _, tokens: tokens.locate(["w1"]), "for whole items"),
        (lambda _, tokens: tokens.activations("transformer.h.0", pool="max"), "nothing to pool"),
    ],
)
def test_what_does_not_apply_is_refused(language, call, message):
    with pytest.raises(ExplorerError, match=message):
        call(*language[1:])


def test_the_scores_work_on_tokens(language, tmp_path):
    tokens = language[2]
    layer, count = "transformer.h.1", len(tokens.samples)
    rows = tokens.activations(layer)
    assert tokens.neighbors(layer, 4, 3).tolist() == np.linalg.norm(rows - rows[4], axis=1).argsort()[1:4].tolist()
    assert tokens.profile([layer])["rows"].item() == count == len(tokens.outliers())
    assert_allclose(np.diag(tokens.similarity()), 1, atol=1e-5)
    assert tokens.describe(tokens.samples["position"] > 6).iloc[0]["property"] == "position"
    assert "kind" in tokens.findings()
    assert (tokens.export_tensorboard(tmp_path, layers=[layer]) / "projector_config.pbtxt").exists()
