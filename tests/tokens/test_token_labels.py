"""The truth is a formula: a token's tag is its id modulo 3."""

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from explorer import ExplorerError, Session
from tests.recording.text_models import bert, make_texts, make_tokenizer, t5
from tests.tokens.test_text_tokens import Tagger, ids_of

TEXTS = make_texts(20)
IDS = [ids_of(text)[0] for text in TEXTS]
TAGS = (torch.cat(IDS) % 3).tolist()


def labels_of(tokens):
    return tokens.samples["label"].fillna(-100).tolist()


@pytest.mark.parametrize("labels", [None, lambda batch: batch[1]], ids=["found", "given"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_tags_stay_with_their_tokens_where_no_mask_marks_the_padding(side, labels):
    def collate(items):
        ids = pad_sequence(items, True, 0, side)
        return ids, torch.where(ids > 0, ids % 3, -100)

    assert labels_of(Session(Tagger(), DataLoader(IDS, 6, collate_fn=collate)).tokens(labels=labels)) == TAGS


class Classifier(Tagger):
    def __init__(self, classes):
        super().__init__()
        self.tags = nn.Linear(6, classes)

    def forward(self, ids):
        return super().forward(ids)[:, -1]


@pytest.mark.parametrize("classes", [len(IDS[1]), 20], ids=["as many as one text has tokens", "more"])
def test_an_items_one_hot_label_is_not_spread_over_its_tokens(classes):
    def collate(items):
        return pad_sequence([ids for ids, _ in items], True), torch.eye(classes)[[label for _, label in items]]

    loader = DataLoader([(ids, row % classes) for row, ids in enumerate(IDS)], 6, collate_fn=collate)
    tokens = Session(Classifier(classes), loader).tokens()
    assert labels_of(tokens) == (tokens.samples["source_row"] % classes).tolist()


def test_given_labels_that_fit_only_some_batches_are_refused():
    collate = make_tokenizer(pad_token="[PAD]").pad
    loader = DataLoader(
        [{"input_ids": ids} for ids in sorted(IDS, key=len)], 6, collate_fn=lambda items: dict(collate(items))
    )
    with pytest.raises(ExplorerError, match=r"labels= gave 8 labels for row \d+, which has \d+ tokens"):
        Session(bert(), loader).tokens(labels=lambda batch: batch["input_ids"][:, :8] % 3)


def test_a_split_without_tags_has_missing_labels():
    data = {"train": [(ids, ids % 3) for ids in IDS], "test": [(ids,) for ids in IDS[:2]]}
    assert labels_of(Session(Tagger(), data, batch_size=1).tokens()) == TAGS + [-100] * len(torch.cat(IDS[:2]))


def test_a_text_of_one_token_has_its_tag():
    data = [(ids, ids % 3) for ids in (*IDS, torch.tensor([5]))]
    assert labels_of(Session(Tagger(), data, batch_size=1).tokens()) == [*TAGS, 2]


def test_a_decoders_targets_do_not_label_the_encoders_tokens():
    """Both sides are often padded to one length."""
    ids = pad_sequence(IDS, True)
    data = {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": torch.where(ids > 0, 52 - ids, -100)}
    assert "label" not in Session(t5(), data).tokens().samples
    tagger = t5(hf.T5ForTokenClassification)
    tags = torch.where(ids > 0, ids % 2, -100)
    assert labels_of(Session(tagger, data | {"labels": tags}).tokens()) == (torch.cat(IDS) % 2).tolist()


@pytest.mark.parametrize("name", ["tags", "ner_tags", "pos_tags"])
def test_tags_are_found_though_the_model_takes_any_keyword(name):
    data = [{"input_ids": ids.tolist(), name: (ids % 3).tolist()} for ids in IDS]
    assert labels_of(Session(bert(), data, batch_size=6).tokens()) == TAGS


class TaggerWithFeatures(Tagger):
    def forward(self, input_ids, pos_tags):
        return super().forward(input_ids + pos_tags)


def test_tags_that_the_model_reads_give_way_to_those_that_it_does_not():
    data = [{"input_ids": ids, "pos_tags": ids * 0, "ner_tags": ids % 3} for ids in IDS]
    assert labels_of(Session(TaggerWithFeatures(), data, batch_size=1).tokens()) == TAGS


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "labels",
    [
        lambda batch: batch["input_ids"] % 3,
        lambda batch: [ids % 3 for ids in batch["input_ids"]],
        lambda batch: [[token % 3 for token in ids if token] for ids in batch["input_ids"].tolist()],
    ],
    ids=["tensor", "list of tensors", "lists without padding"],
)
def test_a_function_gives_the_labels_with_or_without_padding(labels, side):
    collate = hf.DataCollatorWithPadding(make_tokenizer(pad_token="[PAD]", padding_side=side))
    loader = DataLoader([{"input_ids": ids} for ids in IDS], 6, collate_fn=collate)
    assert labels_of(Session(bert(), loader).tokens(labels=labels)) == TAGS


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    return Session(bert(), TEXTS, tokenizer=make_tokenizer(), batch_size=6, cache=tmp_path_factory.mktemp("cache"))


def test_a_function_labels_the_tokens_of_sentences(sentences):
    tokens = sentences.tokens(limit=60, labels=lambda texts: [ids_of(text)[0] % 3 for text in texts])
    assert labels_of(tokens) == [int(word[1:]) % 3 for word in tokens.samples["token"]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (TAGS, "takes a function"),
        (lambda texts: [text.split() for text in texts], "whole numbers.*class_names="),
        (lambda texts: [ids_of(text)[0] / 3 for text in texts], "whole numbers"),
        (lambda texts: [0] * len(texts), r"as \(items, tokens\)"),
        (lambda texts: [ids_of(text)[0, 1:] for text in texts], "gave 11 labels for row 0, which has 12 tokens"),
    ],
    ids=["no function", "names", "fractions", "one an item", "too few"],
)
def test_labels_that_are_no_class_for_each_token_are_refused(sentences, labels, message):
    with pytest.raises(ExplorerError, match=message):
        sentences.tokens(labels=labels)


def test_labels_with_other_names_than_the_models_classes_get_a_note(capsys):
    model = bert(kind=hf.BertForTokenClassification, id2label=dict(enumerate(["O", "PER", "LOC"])))
    session = Session(model, TEXTS, tokenizer=make_tokenizer())
    session.tokens(labels=lambda texts: [ids_of(text)[0] % 3 for text in texts], class_names=["NOUN", "VERB", "ADJ"])
    assert "name their classes differently" in capsys.readouterr().out
