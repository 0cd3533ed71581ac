"""Text goes in with no forward=, and each row is what its text gives alone."""

import datasets
import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers as hf
from numpy.testing import assert_allclose
from torch.utils.data import DataLoader

from explorer import ExplorerError, Session
from tests.recording.text_models import SMALL, alone, bert, gpt2, make_texts, make_tokenizer, t5

TEXTS, LABELS = make_texts(), [0, 1] * 10
TOKENIZER = make_tokenizer()
NAMES = {0: "no", 1: "yes"}


def classifier(**options):
    return bert(hf.BertForSequenceClassification, **options)


def logits(model, texts=TEXTS):
    return alone(lambda ids: model(ids).logits[0], TOKENIZER, texts)


def opening_rows(session):
    return session.activations(session._source.default_layer)


def as_dataset(**columns):
    return datasets.Dataset.from_dict(columns)


FORMS = {
    "pair of lists": lambda: (TEXTS, LABELS),
    "list of pairs": lambda: list(zip(TEXTS, LABELS, strict=True)),
    "loader": lambda: DataLoader(list(zip(TEXTS, LABELS, strict=True)), 6, shuffle=True),
    "dict": lambda: {"tweet": TEXTS, "label": LABELS},
    "DataFrame": lambda: pd.DataFrame({"id": [f"t{at}" for at in range(20)], "Text": TEXTS, "label": LABELS}),
    "Dataset": lambda: as_dataset(sentence=TEXTS, label=LABELS, idx=range(20)),
    "stream": lambda: as_dataset(text=TEXTS, label=LABELS).to_iterable_dataset(),
    "tokenized Dataset": lambda: as_dataset(text=TEXTS, label=LABELS).map(lambda row: TOKENIZER(row["text"])),
    "ids in tensors": lambda: as_dataset(input_ids=TOKENIZER(TEXTS)["input_ids"], label=LABELS).with_format("torch"),
    "tokenizer's output": lambda: {**TOKENIZER(TEXTS), "label": LABELS},
}


@pytest.mark.parametrize("form", FORMS)
def test_text_in_any_form_gives_each_items_own_row(form):
    model = classifier(id2label=NAMES)
    session = Session(model, FORMS[form](), tokenizer=TOKENIZER)
    assert_allclose(session.activations("(output)"), logits(model), atol=1e-5)
    assert session.samples["text"].tolist() == TEXTS
    assert session.samples["label_name"].tolist() == ["no", "yes"] * 10


def test_an_unpadded_dataset_needs_no_tokenizer_whatever_token_the_model_pads_with():
    model = gpt2(hf.GPT2ForSequenceClassification, pad_token_id=2)
    session = Session(model, as_dataset(input_ids=TOKENIZER(TEXTS)["input_ids"], label=LABELS))
    assert_allclose(session.activations("(output)"), logits(model), atol=1e-5)


def test_unpadded_targets_are_padded_too():
    model, targets = t5(), TOKENIZER(make_texts(seed=1))["input_ids"]
    session = Session(model, as_dataset(**TOKENIZER(TEXTS), labels=targets))
    pairs = zip(TOKENIZER(TEXTS)["input_ids"], targets, strict=True)
    with torch.no_grad():
        outputs = [model(torch.tensor([a]), labels=torch.tensor([b]), output_hidden_states=True) for a, b in pairs]
    assert_allclose(opening_rows(session), [out.decoder_hidden_states[-1][0].mean(0) for out in outputs], atol=1e-5)


BART = {"vocab_size": 50, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2}
BART |= {"decoder_attention_heads": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "max_position_embeddings": 32}
FAMILIES = {
    "encoder": (bert, lambda model: model),
    "masked": (lambda: bert(hf.BertForMaskedLM), lambda model: model.bert),
    "tagger": (lambda: bert(hf.BertForTokenClassification), lambda model: model.bert),
    "decoder": (gpt2, lambda model: model.transformer),
    "llama": (lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL, num_hidden_layers=2)), lambda model: model.model),
    "t5": (t5, lambda model: model.encoder),
    "bare t5": (lambda: t5(hf.T5Model), lambda model: model.encoder),
    "bart": (lambda: hf.BartForConditionalGeneration(hf.BartConfig(**BART)), lambda model: model.model),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_language_model_opens_at_its_last_hidden_state_and_no_main_layer_is_as_wide_as_the_vocabulary(family):
    build, trunk = FAMILIES[family]
    model = build().eval()
    session = Session(model, TEXTS, tokenizer=TOKENIZER)
    expected = alone(lambda ids: trunk(model)(ids).last_hidden_state[0].mean(0), TOKENIZER, TEXTS)
    assert_allclose(opening_rows(session), expected, atol=1e-5)
    assert not [layer.name for layer in session._source.layers if layer.main and layer.shape[-1] == 50]
    assert not session._source.notes


def test_the_main_layers_hold_the_last_block_of_each_stack():
    session = Session(t5(layers=9), TEXTS[:6], tokenizer=TOKENIZER)
    main = [layer.name for layer in session._source.layers if layer.main]
    assert {"encoder.block.8", "decoder.block.8"} <= set(main)
    assert len(main) == 12


def test_a_classifier_does_not_open_at_the_dropout_before_its_head():
    config = hf.DistilBertConfig(vocab_size=50, dim=16, n_layers=1, n_heads=2, hidden_dim=16)
    session = Session(hf.DistilBertForSequenceClassification(config), TEXTS, tokenizer=TOKENIZER)
    assert session._source.default_layer == "pre_classifier"


def test_pairs_are_tokenized_together():
    model, second = classifier(), make_texts(seed=1)
    session = Session(model, as_dataset(hypothesis=second, premise=TEXTS, label=LABELS), tokenizer=TOKENIZER)
    with torch.no_grad():
        pairs = zip(TEXTS, second, strict=True)
        expected = [model(**TOKENIZER(a, b, return_tensors="pt")).logits[0] for a, b in pairs]
    assert_allclose(session.activations("(output)"), expected, atol=1e-5)
    assert session.samples["text"][0] == f"{TEXTS[0]}\n{second[0]}"


def test_long_texts_are_cut_with_a_note_and_an_empty_one_is_the_start_token(capsys):
    model, texts = gpt2(hf.GPT2Model), [*TEXTS, "w1 w2 " * 40, ""]
    session = Session(model, texts, tokenizer=TOKENIZER)
    expected = alone(lambda ids: model(ids[:, :32])[0][0].mean(0), TOKENIZER, [*texts[:-1], "[END]"])
    assert_allclose(opening_rows(session), expected, atol=1e-5)
    assert "at most 32 tokens" in capsys.readouterr().out
    assert TOKENIZER.pad_token is None


def test_another_tokenizer_does_not_find_the_first_ones_rows(capsys):
    model, texts = bert(), [*make_texts(200), "w1 novel w2"]
    texts.insert(3, texts.pop())  # Where the sample does not look.
    Session(model, texts, tokenizer=make_tokenizer())
    Session(model, texts, tokenizer=make_tokenizer())
    assert "Using cached rows" in capsys.readouterr().out
    other = make_tokenizer()
    other.backend_tokenizer.normalizer = tokenizers.normalizers.Replace("novel", "w9")
    rows = opening_rows(Session(model, texts, tokenizer=other))
    assert_allclose(rows[3:4], alone(lambda ids: model(ids)[0][0].mean(0), other, texts[3:4]), atol=1e-5)


def test_a_sentence_transformer_needs_nothing_and_opens_at_what_encode_gives(tmp_path):
    from sentence_transformers import SentenceTransformer

    bert().save_pretrained(tmp_path / "bert")
    make_tokenizer(pad_token="[PAD]").save_pretrained(tmp_path / "bert")
    options = {"prompts": {"query": "w7 "}, "default_prompt_name": "query", "truncate_dim": 12}
    model = SentenceTransformer(str(tmp_path / "bert"), device="cpu", local_files_only=True, **options)
    session = Session(model, (TEXTS, LABELS))
    assert_allclose(opening_rows(session), model.encode(TEXTS), atol=1e-5)
    assert session.samples["label"].tolist() == LABELS


@pytest.mark.parametrize(
    ("data", "tokenizer", "message"),
    [
        (TEXTS, None, "tokenizer="),
        (as_dataset(text=TEXTS, label=LABELS), None, "tokenizer="),
        (TEXTS, "gpt2", r"AutoTokenizer.from_pretrained\('gpt2'\)"),
        ({"title": TEXTS, "body": TEXTS}, TOKENIZER, "'title', 'body' all hold text"),
        ((TEXTS, TEXTS, LABELS), TOKENIZER, "two columns of text"),
        ({"text": [None, *TEXTS]}, TOKENIZER, "one of the texts is None"),
    ],
)
def test_text_that_cannot_be_read_is_refused_with_the_next_step(data, tokenizer, message):
    with pytest.raises(ExplorerError, match=message):
        Session(bert(), data, tokenizer=tokenizer)


class TestPredictionsWithoutLabels:
    def test_id2label_names_them(self):
        model = classifier(id2label={0: "low", 1: "middle", 2: "high"})
        session = Session(model, TEXTS, tokenizer=TOKENIZER)
        chances = torch.tensor(logits(model)).softmax(1)
        assert session.samples["prediction_name"].tolist() == [model.config.id2label[int(c)] for c in chances.argmax(1)]
        assert_allclose(session.samples["confidence"], chances.amax(1), atol=1e-5)
        assert session.view(method="pca").color == "prediction"
        session.close()

    def test_a_test_split_whose_labels_are_all_missing_has_them(self):
        model = classifier()
        samples = Session(model, (TEXTS, [-1] * 20), tokenizer=TOKENIZER).samples
        assert samples["prediction"].tolist() == logits(model).argmax(1).tolist()

    def test_the_configs_problem_type_decides_their_kind(self):
        model = classifier(num_labels=3, problem_type="multi_label_classification")
        samples = Session(model, TEXTS, tokenizer=TOKENIZER).samples
        assert samples["prediction"].tolist() == [tuple(np.flatnonzero(row > 0)) for row in logits(model)]
        model = classifier(num_labels=1)
        assert_allclose(
            Session(model, TEXTS, tokenizer=TOKENIZER).samples["prediction"], logits(model)[:, 0], atol=1e-5
        )

    def test_an_embedding_is_no_prediction(self):
        model = bert(id2label=dict(enumerate("abcdefghijklmnop")))
        assert "prediction" not in Session(model, TEXTS, tokenizer=TOKENIZER).samples


@pytest.mark.parametrize("width", [None, 16], ids=["texts", "padded to whole windows"])
def test_padding_that_the_model_adds_itself_gets_a_warning(width):
    config = hf.LongformerConfig(**SMALL, num_hidden_layers=1, attention_window=8, pad_token_id=0)
    model, tokenizer = hf.LongformerModel(config).eval(), make_tokenizer(pad_token="[PAD]")
    data = dict(tokenizer(TEXTS, padding="max_length", max_length=width, return_tensors="pt")) if width else TEXTS
    with pytest.warns(UserWarning, match="adds padding of its own"):
        session = Session(model, data, tokenizer=tokenizer)
    means = alone(lambda ids: model(ids).last_hidden_state[0].mean(0), TOKENIZER, TEXTS)
    assert_allclose(session.activations("(output)", pool="mean"), means, atol=1e-5)
    firsts = alone(lambda ids: model(ids).last_hidden_state[0, 0], TOKENIZER, TEXTS)
    assert_allclose(session.activations("encoder.layer.0", pool="cls"), firsts, atol=1e-5)
