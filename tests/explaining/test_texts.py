"""Heat maps of texts, against Captum."""

import numpy as np
import pytest
import torch
import transformers as hf
from captum.attr import IntegratedGradients
from numpy.testing import assert_allclose
from torch import nn

from explorer import Session
from explorer.explaining.words import token_texts
from tests.recording.text_models import bert, gpt2, make_texts, make_tokenizer

TEXTS, LABELS = make_texts(10), np.arange(10) % 2


def integrated(score, table, ids, blank):
    """From `blank` in place of every token's embedding."""

    def forward(embeddings):
        with table.register_forward_hook(lambda *_: embeddings):
            return score(ids.expand(len(embeddings), -1))

    embedded = table(ids[None]).detach()
    found = IntegratedGradients(forward).attribute(embedded, blank.detach().expand_as(embedded), n_steps=32)
    return found[0].sum(1).numpy()


@pytest.mark.parametrize("form", ["texts", "padded", "forward"])
def test_a_classifiers_words_from_a_masked_text(form):
    model, tokenizer = bert(hf.BertForSequenceClassification), make_tokenizer(pad_token="[PAD]", mask_token="[END]")

    def tokenize(texts):
        return dict(tokenizer(list(texts), padding=True, return_tensors="pt"))

    options = {"forward": lambda model, batch: model(**tokenize(batch))} if form == "forward" else {}
    session = Session(
        model, tokenize(TEXTS) if form == "padded" else TEXTS, labels=LABELS, tokenizer=tokenizer, **options
    )
    row, table = np.argmin(list(map(len, TEXTS))), model.get_input_embeddings()
    ids = tokenize([TEXTS[row]])["input_ids"][0]
    found = session.explain(row, target=1)
    assert_allclose(found.values, integrated(lambda x: model(x).logits[:, 1], table, ids, table.weight[2]), atol=1e-4)
    assert [token.strip() for token in found.tokens] == TEXTS[row].split()
    assert session.explain(row, layer="bert.encoder.layer.0").values.shape == found.values.shape


def test_a_decoder_with_no_head_is_explained_by_likeness():
    model, tokenizer = gpt2(hf.GPT2Model), make_tokenizer()
    session = Session(model, TEXTS, tokenizer=tokenizer, pool="mean")
    rows = torch.tensor(session.activations("ln_f"))
    ours, theirs = (rows - rows.mean(0))[[0, 1]]

    def likeness(ids):
        return model(ids).last_hidden_state.mean(1) @ theirs / ours.norm() / theirs.norm()

    expected = integrated(likeness, model.wte, torch.tensor(tokenizer(TEXTS[0])["input_ids"]), model.wte.weight.mean(0))
    assert_allclose(session.explain(0, like=1, layer="ln_f").values, expected, atol=1e-4)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions, self.words = nn.Embedding(99, 4), nn.Embedding(9, 4, padding_idx=0)
        self.lstm, self.head = nn.LSTM(4, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, ids):
        places = self.positions(torch.arange(ids.shape[1]).expand_as(ids))
        return self.head(self.lstm(places + self.words(ids))[0].mean(1))


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag, self.head = nn.EmbeddingBag(9, 4, mode="sum"), nn.Linear(4, 2)

    def forward(self, ids):
        return self.head(self.bag(ids))


IDS = torch.randint(1, 9, (10, 5), generator=torch.Generator().manual_seed(0))


def test_ids_without_a_tokenizer_and_padding_without_a_mask():
    model, ids = Recurrent(), IDS.clone()
    ids[:, 3:] = 0
    found = Session(model, (ids, torch.tensor(LABELS))).explain(0, target=0)
    blank = torch.cat([model.words.weight.mean(0).expand(3, 4), torch.zeros(2, 4)])
    assert_allclose(found.values, integrated(lambda x: model(x)[:, 0], model.words, ids[0], blank)[:3], atol=1e-5)
    assert list(map(int, found.tokens)) == ids[0, :3].tolist()


def test_a_bag_of_words_gets_occlusion():
    model = Bag()
    found = Session(model, (IDS, torch.tensor(LABELS))).explain(0, target=1)
    by_word = (model.bag.weight @ model.head.weight[1]).detach().numpy()
    assert_allclose(found.values, by_word[IDS[0]] - by_word[0], atol=1e-5)


def test_several_texts_give_their_words_and_text_stays_text():
    model, texts = Bag(), ["<b>a <script> c", "<b>a d e"] * 2
    ids = torch.tensor([[1, 2, 3], [1, 4, 5]] * 2)
    session = Session(model, (ids, torch.tensor([0, 1, 0, 1])), images=texts)
    found = session.explain([0, 1], target=1)
    by_word = (model.bag.weight @ model.head.weight[1]).detach().numpy()
    means = dict(zip(found.tokens, found.values, strict=True))
    assert means["<b>a "] == pytest.approx(by_word[1] - by_word[0], abs=1e-5)
    assert means["d "] == pytest.approx((by_word[4] - by_word[0]) / 2, abs=1e-5)
    assert "<script>" not in found._repr_html_()
    assert "&lt;script&gt;" in found._repr_html_()


def test_a_character_of_several_tokens_is_shown_once():
    class Bytes:
        def decode(self, ids):
            return bytes(ids).decode(errors="replace")

    assert token_texts(list("a é!".encode()), Bytes(), None) == ("a", " ", "", "é", "!")
