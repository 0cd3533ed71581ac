"""Rows are checked against items run alone, and what follows when they differ."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset

from explorer import ExplorerError, Session
from tests.models import RowCounter, assert_rows, mlp, pictures, plain, vectors
from tests.recording.test_layers import Apply

X, Y = vectors()
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}


@pytest.fixture(autouse=True)
def fresh_start(tmp_path, monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE", str(tmp_path / "default cache"))
    torch.manual_seed(0)


def texts(count=14, longest=9):
    return [torch.randint(2, 30, (2 + at * 5 % (longest - 1),)) for at in range(count)]


def pad(items, side="right"):
    turn = (lambda t: t.flip(-1)) if side == "left" else (lambda t: t)
    ids = turn(pad_sequence([turn(item) for item in items], batch_first=True))
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def each_alone(model, layer, items):
    return torch.cat([plain(model, layer, item[None])[0].mean(1) for item in items])


def gpt2():
    return transformers.GPT2Model(transformers.GPT2Config(vocab_size=30, n_embd=16, n_layer=2, n_head=2))


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def left(items):
    return pad(items, "left")


def left_to_eight(items):
    return {key: nn.functional.pad(value, (-value.shape[1] % 8, 0)) for key, value in left(items).items()}


@pytest.mark.parametrize(
    "make",
    [
        lambda items: DataLoader(items, 5, collate_fn=left),
        lambda items: DataLoader(items, 5, collate_fn=left, num_workers=1),
        lambda items: DataLoader(items, 5, collate_fn=left_to_eight),
        lambda items: DataLoader(Stream(items), 5, collate_fn=left),
        lambda items: (left(items[at : at + 5]) for at in range(0, len(items), 5)),
        left,
    ],
    ids=["loader", "worker", "to a multiple", "stream", "generator", "padded beforehand"],
)
def test_left_padding_that_shifts_positions_is_taken_off_and_the_cost_is_noted(make, capsys):
    model, items = gpt2(), texts()
    session = Session(model, make(items), layers=["h.1"])
    assert_rows(session.activations("h.1"), each_alone(model, "h.1", items))
    assert "Padding changes the rows of layer 'h.1'" in (said := capsys.readouterr().out)
    assert "slower" in said


def test_harmless_padding_costs_a_few_checks_and_no_more(capsys):
    model, items = gpt2(), texts(400)
    counter = RowCounter(model.ln_f)
    session = Session(model, DataLoader(items, 40, collate_fn=pad))
    assert counter.take() < 460
    assert capsys.readouterr().out == ""
    assert_rows(session.activations("h.0")[:20], each_alone(model, "h.0", items[:20]))


def test_padding_that_first_turns_up_late_in_the_data_is_checked_then():
    model, items = gpt2(), [torch.randint(2, 30, (3 if at == 93 else 8,)) for at in range(100)]
    session = Session(model, DataLoader(Stream(items), 10, collate_fn=left), layers=["h.1"])
    assert_rows(session.activations("h.1"), each_alone(model, "h.1", items))


def test_padding_inside_forward_is_found_too():
    model, items = gpt2(), texts()
    lines = [" ".join(map(str, item.tolist())) for item in items]

    def forward(model, batch):
        return model(**left([torch.tensor(list(map(int, line.split()))) for line in batch]))

    assert_rows(Session(model, lines, forward=forward).activations("h.1"), each_alone(model, "h.1", items))


def test_flattened_rows_of_data_that_is_padded_beforehand_keep_their_padding():
    model, batch = gpt2(), left(items := texts())
    session = Session(model, batch, layers=["(input)", "h.1"])
    assert_rows(session.activations("(input)"), batch["input_ids"])
    assert_rows(session.activations("h.1"), each_alone(model, "h.1", items))
    assert_rows(session.activations("h.0", pool="flatten"), plain(model, "h.0", **batch)[0])


@pytest.mark.parametrize("beforehand", [False, True])
@pytest.mark.parametrize("family", ["T5", "Bart"])
def test_a_decoder_is_pooled_over_the_tokens_of_its_labels(family, beforehand):
    sizes = {"T5": {"d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}, "Bart": {"pad_token_id": 0}}[family]
    sizes |= {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
    config = getattr(transformers, f"{family}Config")(vocab_size=30, d_model=16, decoder_start_token_id=1, **sizes)
    model = getattr(transformers, f"{family}ForConditionalGeneration")(config)
    pairs = list(zip(texts(), texts()[::-1], strict=True))  # Both sides are padded to one length.

    def collate(batch):
        return pad([a for a, _ in batch]) | {"labels": pad_sequence([b for _, b in batch], True, -100)}

    session = Session(model, collate(pairs) if beforehand else DataLoader(pairs, 7, collate_fn=collate))
    for layer in {"T5": ["encoder.block.0", "decoder.block.0"], "Bart": ["model.decoder.layers.1"]}[family]:
        alone = [plain(model, layer, a[None], labels=b[None])[0].mean(1) for a, b in pairs]
        assert_rows(session.activations(layer), torch.cat(alone))


def test_layers_that_are_shorter_than_the_mask_and_mix_padding_in():
    config = transformers.Wav2Vec2Config(
        conv_dim=(8, 8), conv_stride=(2, 2), conv_kernel=(4, 3), num_conv_pos_embeddings=4, **SMALL
    )
    model, sounds = transformers.Wav2Vec2Model(config), [torch.randn(40 + at * 13 % 50) for at in range(9)]
    values = pad_sequence(sounds, batch_first=True)
    session = Session(model, {"input_values": values, "attention_mask": (values != 0).long()})
    assert_rows(session.activations("encoder.layers.1"), each_alone(model, "encoder.layers.1", sounds), 1e-4)


class TwoTowers(nn.Module):
    """Its text tower takes one length only, so that no item can be run without its padding."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(30, 4), nn.Parameter(torch.randn(9, 4))
        self.text, self.sound = nn.Linear(4, 4), nn.Linear(3, 4)

    def forward(self, frames, input_ids, attention_mask):
        text = self.text(self.words(input_ids) + self.places) * attention_mask[..., None]
        return text.sum(1) + self.sound(frames).mean(1)


def test_one_towers_mask_is_not_applied_to_another_of_the_same_length(capsys):
    model, batch = TwoTowers(), {"frames": torch.randn(14, 9, 3), **pad(texts())}
    session, real = Session(model, batch, pool="mean"), batch["attention_mask"][..., None]
    assert_rows(session.activations("sound"), model.sound(batch["frames"]).mean(1))
    assert_rows(session.activations("text"), (plain(model, "text", **batch)[0] * real).sum(1) / real.sum(1))
    assert "keep it" in capsys.readouterr().out


def test_each_of_two_texts_through_one_encoder_has_its_own_mask(capsys):
    model = transformers.BertModel(transformers.BertConfig(vocab_size=30, **SMALL))
    sides = texts(), texts()[::-1]
    batch = {
        f"{key}_{side}": value for side, items in zip("ab", sides, strict=True) for key, value in pad(items).items()
    }

    def forward(model, batch):
        return sum(model(batch[f"input_ids_{side}"], batch[f"attention_mask_{side}"])[1] for side in "ab")

    session = Session(model, batch, forward=forward)
    for call, items in zip(("encoder.layer.1", "encoder.layer.1#2"), sides, strict=True):
        assert_rows(session.activations(call), each_alone(model, "encoder.layer.1", items))
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "order", [lambda x: x, lambda x: x.flip(0), lambda x: x.roll(1, 0)], ids=["same", "flip", "roll"]
)
def test_views_of_items_that_look_alike_go_back_to_their_own_rows(order, dtype):
    encoder = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = nn.Sequential(Apply(lambda x: torch.cat([x, order(x.flip(-1))])), encoder).to(dtype)
    images = pictures(12, (3, 24, 24)).to(dtype)
    found = torch.from_numpy(Session(model, images, layers=["1"], pool="flatten").activations("1"))
    alone = torch.stack([model(image[None]).flatten() for image in images]).float()
    assert torch.cdist(found, alone.detach()).argmin(1).tolist() == list(range(12))
    assert_rows(found.numpy(), alone, 1e-5 if dtype == torch.float32 else 4e-3)


def test_a_sort_that_leaves_the_first_batches_as_they_are_is_caught():
    model = nn.Sequential(Apply(lambda x: x[x[:, 0].argsort()]), nn.Linear(6, 4))
    x = torch.cat([X[X[:, 0].argsort()][:16], X[16:]])
    assert_rows(Session(model, x, batch_size=8).activations("1"), model[1](x))


@pytest.mark.parametrize(
    "mixer",
    [
        lambda: nn.BatchNorm1d(8, track_running_stats=False),
        lambda: nn.TransformerEncoderLayer(8, 2, 8),
        lambda: Apply(lambda x: x + torch.arange(len(x))[:, None]),
        lambda: Apply(lambda x: x / x.max()),
    ],
    ids=["batch statistics", "attention across items", "positions by item", "scaled by the largest"],
)
def test_a_model_that_mixes_its_batch_gets_a_warning_that_names_the_first_layer(mixer, tmp_path):
    model = nn.Sequential(nn.Linear(6, 8), mixer(), nn.Linear(8, 3)).eval()
    for _ in ("captured", "cached"):
        with pytest.warns(UserWarning, match=r"mixes the items of a batch, first at layer '1(\.self_attn)?'") as caught:
            session = Session(model, X, layers=["0", "2"], batch_size=8, cache=tmp_path)
        assert caught[0].filename == __file__
        assert_rows(session.activations("0"), model[0](X))
        assert_rows(session.activations("2"), torch.cat([model(batch) for batch in X.split(8)]))
    assert "mixes" in Session.open(session.save(tmp_path / "saved"))._source.notes[0].text


def test_mixing_is_told_from_padding_when_there_are_both():
    model, items = nn.Sequential(nn.Embedding(30, 8), nn.TransformerEncoderLayer(8, 2, 8)), texts()
    with pytest.warns(UserWarning, match=r"first at layer '1\.self_attn'"):
        session = Session(model, DataLoader(items, 5, collate_fn=lambda batch: pad(batch)["input_ids"]))
    assert_rows(session.activations("0"), each_alone(model, "0", items))


def test_a_pooling_function_that_mixes_the_batch_gets_the_warning_too():
    with pytest.warns(UserWarning, match="mixes"):
        Session(mlp(), X, layers=["0"], pool=lambda x: x - x.mean(0))
    assert Session(mlp(), X, layers=["0"])._source.notes == []


def test_a_model_that_samples_is_not_taken_for_one_that_mixes(capsys, recwarn):
    model = nn.Sequential(nn.Linear(6, 6), Apply(lambda x: x + torch.randn_like(x)), nn.Linear(6, 2))
    Session(model, X)
    assert "random numbers, first at layer '1'" in capsys.readouterr().out
    assert not recwarn


def test_a_model_that_cannot_run_one_item_is_checked_against_two_copies():
    model = nn.Sequential(nn.Linear(6, 8), Apply(torch.squeeze), nn.Softmax(1))
    assert_rows(Session(model, X).activations("2"), model(X))


def test_items_that_are_too_short_to_run_alone_are_refused():
    model = nn.Sequential(nn.Embedding(30, 4), Apply(lambda x: x.transpose(1, 2)), nn.Conv1d(4, 4, 5))
    with pytest.raises(ExplorerError, match=r"cannot be run apart.*fixed length"):
        Session(model, DataLoader(texts(), 7, collate_fn=lambda batch: pad(batch)["input_ids"]))


def test_ready_batches_that_were_padded_with_no_mask_are_refused_and_those_of_one_length_are_not():
    model, items = nn.Embedding(30, 4), texts(12)
    with pytest.raises(ExplorerError, match="look padded"):
        Session(model, iter([pad(items[at : at + 3])["input_ids"] for at in range(0, 12, 3)]))
    buckets = [torch.randint(30, (3, length)) for length in (4, 7, 5)]
    assert_rows(Session(model, iter(buckets)).activations("(output)"), torch.cat([model(b).mean(1) for b in buckets]))


def test_batches_that_cannot_be_taken_apart_get_a_warning():
    class Loader(DataLoader):
        def __iter__(self):
            yield {"x": X, "label": Y, "shift": torch.ones(1, 6)}

    model = mlp()
    with pytest.warns(UserWarning, match="not checked"):
        session = Session(model, Loader(X), forward=lambda model, batch: model(batch["x"] + batch["shift"]))
    assert_rows(session.activations("2"), model(X + 1))


@pytest.mark.parametrize("kind", [list, Stream])
def test_items_that_a_collate_function_lays_end_to_end_are_run_one_at_a_time(kind):
    model, items = nn.EmbeddingBag(30, 4), texts()

    def collate(batch):
        return torch.cat(batch), torch.tensor([0, *map(len, batch[:-1])]).cumsum(0)

    session = Session(model, DataLoader(kind(items), 5, collate_fn=collate), forward=lambda model, batch: model(*batch))
    assert_rows(session.activations("(output)"), torch.cat([model(item[None]) for item in items]))


def test_a_collate_function_that_starts_to_sort_late_is_refused():
    items = [(torch.randint(2, 30, (3 if at == 101 else 8,)), at % 3) for at in range(200)]

    def collate(batch):
        batch.sort(key=lambda item: -len(item[0]))
        return pad_sequence([ids for ids, _ in batch], batch_first=True), torch.tensor([label for _, label in batch])

    try:
        session = Session(nn.Embedding(30, 4), DataLoader(items, 10, collate_fn=collate))
    except ExplorerError as error:
        assert "batch_size=1" in str(error)
    else:
        assert session.samples["label"].tolist() == [label for _, label in items]


@pytest.mark.parametrize("data", [X, DataLoader(list(X), 8), list(zip(X.split(8), Y.split(8), strict=True))])
def test_a_batch_size_of_one_never_runs_two_items(data, tmp_path):
    counter = RowCounter((model := mlp())[0])
    session = Session(model, data, batch_size=1, layers=["2"], cache=tmp_path / "cache")
    rows = session.activations("1")
    session.save(tmp_path / "saved")
    assert set(counter.sizes) == {1}
    assert_rows(rows, model[:2](X))


def test_folded_frames_are_captured_one_item_at_a_time_too():
    model, clips = nn.Sequential(nn.Flatten(0, 1), nn.Conv2d(1, 4, 3)), pictures(5, (3, 1, 6, 6))
    session = Session(model, clips, batch_size=1, pool="mean")
    assert_rows(session.activations("1"), torch.stack([model[1](clip).mean((0, 2, 3)) for clip in clips]))


class AddTo(nn.Module):
    def __init__(self, inner, source, target):
        super().__init__()
        self.inner, self.source, self.target = inner, source, target

    def forward(self, features):
        features[self.target] = self.inner(features[self.source])
        return features


def test_ids_that_pass_through_a_dict_are_no_layers_output():
    model = nn.Sequential(
        AddTo(nn.Embedding(30, 4), "input_ids", "tokens"),
        AddTo(Apply(lambda x: x.sum(1)), "tokens", "sentence"),
        AddTo(nn.Tanh(), "sentence", "sentence"),
        nn.Identity(),
    )
    ids = torch.randint(30, (9, 5))
    session = Session(model, ids, forward=lambda model, ids: model({"input_ids": ids, "weights": torch.ones(len(ids))}))
    tokens = model[0].inner(ids)
    expected = {"0": tokens, "1:input": tokens, "1": tokens.sum(1), "(input)": ids}
    for layer, rows in (expected | dict.fromkeys(["2", "3", "(output)"], tokens.sum(1).tanh())).items():
        assert_rows(session.activations(layer), rows)


def test_ready_batches_with_sequences_first_are_cut_along_their_items_when_the_two_are_as_many():
    model, batches = nn.GRU(3, 4), [(torch.randn(steps, 4, 3), torch.arange(4)) for steps in (5, 4, 6)]
    assert_rows(Session(model, batches).activations("(output)"), torch.cat([model(x)[0].mean(0) for x, _ in batches]))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_inputs_are_checked_too():
    session = Session(mlp(), X.relu().to_sparse(), forward=lambda model, batch: model(batch.to_dense()))
    assert_rows(session.activations("2"), mlp()(X.relu()))


def test_pooling_functions_that_squeeze_or_take_a_fixed_position_still_work():
    model, batch = gpt2(), pad(texts())
    session, states = Session(model, batch), plain(model, "h.1", **batch)[0]
    assert_rows(session.activations("h.1", pool=lambda x: x[:, 7]), states[:, 7])
    assert_rows(session.activations("h.1", pool=lambda x: x[:, :1].squeeze()), states[:, 0])
