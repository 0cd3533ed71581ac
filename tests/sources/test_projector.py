import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.tensorboard import SummaryWriter

from explorer import ExplorerError, Session

RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(7, 4)).astype(np.float32)
PIXELS = RANDOM.integers(0, 256, (7, 3, 5, 6), np.uint8)
WORDS = ["the", " the", '"', "nan", "1,5", "é", "#"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with SummaryWriter(folder := tmp_path_factory.mktemp("run")) as writer:
        for step in 100, 2, 30:
            for scale, tag in enumerate(["early/é", 'late: "b"'], 1):
                table = [[word, row % 2, step / 8] for row, word in enumerate(WORDS)]
                pictures = torch.tensor((PIXELS + 0.5) / 255)
                writer.add_embedding(VECTORS * step * scale, table, pictures, step, tag, ["word", "label", "loss"])
    return folder


def test_tags_are_layers_and_steps_are_checkpoints(run, tmp_path):
    for session in Session.open(run), Session.open(Session.open(run).save(tmp_path)):
        assert session.layers == ["early/é", 'late: "b"']
        assert session.checkpoints == ["step=2", "step=30", "step=100"]
        assert_allclose(session.activations('late: "b"'), VECTORS * 200)
        assert_allclose(session.at("step=2").activations("early/é"), VECTORS * 2)
        samples = session.at("step=2").samples
        assert samples[["word", "label", "metadata_loss"]].to_numpy().tolist() == [
            [word, row % 2, 0.25] for row, word in enumerate(WORDS)
        ]
        assert_array_equal([session.thumbnail(row) for row in range(7)], PIXELS.transpose(0, 2, 3, 1))


def test_it_opens_without_torch_or_tensorboard(run):
    code = f"import sys, explorer; explorer.Session.open({str(run)!r})"
    code += "; print({'torch', 'tensorboard'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("metadata", "header", "expected"),
    [
        (WORDS, None, WORDS),
        (torch.arange(7), None, list(range(7))),
        ([[word] for word in WORDS], ["word"], WORDS),
        (["", *"abcde", ""], None, [None, *"abcde", None]),
    ],
)
def test_a_single_column_is_the_labels(tmp_path, metadata, header, expected):
    with SummaryWriter(tmp_path) as writer:
        writer.add_embedding(VECTORS, metadata, metadata_header=header)
    session = Session.open(tmp_path)
    assert [None if label != label else label for label in session.samples["label"]] == expected
    assert session.checkpoints == []


def test_embeddings_of_other_items_are_left_out_and_open_on_their_own(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_embedding(VECTORS[::-1].copy(), WORDS[::-1], global_step=1, tag="a")
        writer.add_embedding(VECTORS, WORDS, global_step=2, tag="a")
        writer.add_embedding(VECTORS, WORDS, global_step=2, tag="b")
        writer.add_embedding(VECTORS[:3], global_step=2, tag="few")
    with pytest.warns(UserWarning, match="'a:00001', 'few:00002' cannot be shown to have the same items"):
        session = Session.open(tmp_path)
    assert (session.layers, session.checkpoints) == (["a", "b"], ["step=2"])
    assert Session.open(tmp_path / "00001").samples["label"].tolist() == WORDS[::-1]
    assert_array_equal(Session.open(tmp_path / "00002/few/tensors.tsv").activations("few"), VECTORS[:3])


def test_our_own_export_opens_again(tmp_path):
    pixels = RANDOM.integers(0, 256, (20, 3, 8, 8), np.uint8)
    model = torch.nn.Sequential(torch.nn.Flatten(), relu := torch.nn.ReLU(), torch.nn.Linear(192, 2), relu)
    data = torch.tensor(pixels / 255).float(), torch.arange(20) % 2
    for step in 1, 2:
        torch.nn.init.normal_(model[2].weight)
        made = Session(model, data, limit=9, class_names=["even", "odd"], metadata={"ten": range(0, 200, 10)})
        made.export_tensorboard(tmp_path, layers=["2", "1#2"], step=step)
    opened = Session.open(tmp_path)
    items = made.samples["item"]
    assert (opened.layers, opened.checkpoints) == (["2", "1#2"], ["step=1", "step=2"])
    assert_array_equal(opened.activations("1#2"), made.activations("1#2"))
    assert opened.samples[["item", "label", "ten"]].to_numpy().tolist() == [
        [item, ["even", "odd"][item % 2], 10 * item] for item in items
    ]
    assert_array_equal([opened.thumbnail(row) for row in range(9)], pixels[items].transpose(0, 2, 3, 1))


def test_our_export_of_splits_opens_with_each_row_an_item_of_its_own(tmp_path):
    x, y = torch.tensor(VECTORS), torch.arange(7) % 3
    made = Session(torch.nn.Sequential(torch.nn.Linear(4, 3)), {"train": (x[:4], y[:4]), "val": (x[4:], y[4:])})
    opened = Session.open(made.export_tensorboard(tmp_path / "logs"), edits=tmp_path / "edits.csv")
    opened.exclude([1])
    assert opened.samples[["split", "metadata_item", "label", "excluded"]].to_numpy().tolist() == [
        ["train" if row < 4 else "val", row % 4, row % 3, row == 1] for row in range(7)
    ]


def test_our_export_of_tokens_opens_again(tmp_path):
    made = Session.from_arrays({"words": VECTORS[:6].reshape(2, 3, 4)}, labels=["first", "second"]).tokens()
    opened = Session.open(made.export_tensorboard(tmp_path))
    assert_array_equal(opened.activations("words"), VECTORS[:6])
    assert opened.samples[["metadata_item", "position", "label"]].to_numpy().tolist() == [
        [item, position, label] for item, label in enumerate(["first", "second"]) for position in range(3)
    ]


def test_a_config_as_tensorflow_writes_it(tmp_path):
    VECTORS.tofile(tmp_path / "v.bytes")
    config = "# By hand\nembeddings: { tensor_name: 'v' tensor_path: 'v.bytes', tensor_shape: [7, 4] }"
    (tmp_path / "projector_config.pbtxt").write_text(config)
    assert_array_equal(Session.open(tmp_path).activations("v"), VECTORS)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("00000/default/metadata.tsv", "nan", "two\nlines", "has 8 rows, but embedding 'default:00000' has 7"),
        ("00000/default/tensors.tsv", "\t", "\tx", "cannot read .*tensors.tsv"),
        ("projector_config.pbtxt", "00000/default/tensors", "../tensors", "outside its folder"),
        ("projector_config.pbtxt", "tensor_path", "other", "TensorFlow checkpoint"),
        ("projector_config.pbtxt", "dim: 6", "dim: 7", "no grid of 7 pictures"),
        ("projector_config.pbtxt", "}", "", "ends too early"),
        ("projector_config.pbtxt", "sprite.png", "gone.png", "cannot read .*gone.png"),
    ],
)
def test_a_broken_folder_is_refused(tmp_path, file, old, new, message):
    with SummaryWriter(tmp_path) as writer:
        writer.add_embedding(VECTORS, WORDS, torch.tensor(PIXELS / 255))
    (tmp_path / file).write_text((tmp_path / file).read_text("utf-8").replace(old, new, 1), "utf-8")
    with pytest.raises(ExplorerError, match=message):
        Session.open(tmp_path)
