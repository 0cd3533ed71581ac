"""Models whose habits could put a row with the wrong item, or the wrong weights behind it."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from explorer import ExplorerError, Session
from tests.models import assert_rows, mlp, pictures, vectors

X, Y = vectors()


class Sorting(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(6, 4)

    def forward(self, x):
        order = x[:, 0].argsort()
        return self.inner(x[order])[order.argsort()]


def test_a_model_that_sorts_its_batch_gives_each_item_its_own_row():
    model = Sorting()
    assert_rows(Session(model, X).activations("inner"), model.inner(X))
    streamed = Session(model, iter(X.split(8)))
    assert_rows(streamed.activations("(output)"), model.inner(X))
    assert_rows(streamed.activations("inner"), model.inner(X))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 5, batch_first=True)

    def forward(self, ids, lengths=None, mask=None):
        return self.lstm(self.embed(ids))[0][:, 0]


@pytest.mark.parametrize("told", ["nothing", "lengths", "mask"])
def test_padding_never_enters_a_mean(told):
    model, items = Tagger(), [torch.randint(1, 9, (1 + at * 5 % 7,)) for at in range(13)]

    def pad(batch):
        ids = pad_sequence(batch, batch_first=True)
        return {"ids": ids} | {"nothing": {}, "lengths": {"lengths": (ids > 0).sum(1)}, "mask": {"mask": ids > 0}}[told]

    expected = torch.stack([model.lstm(model.embed(item))[0].mean(0) for item in items])
    assert_rows(Session(model, DataLoader(items, 5, collate_fn=pad)).activations("lstm"), expected)


def test_a_model_that_returns_its_loss():
    model = nn.ModuleDict({"net": mlp(), "loss": nn.CrossEntropyLoss()})
    session = Session(model, (X, Y), forward=lambda m, batch: m["loss"](m["net"](batch[0]), batch[1]))
    assert_rows(session.activations("net"), model["net"](X))
    assert session.samples["label"].tolist() == Y.tolist()
    with pytest.raises(ExplorerError, match="scalar"):
        session.activations("loss")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_has_its_input_and_output():
    session = Session(torch.jit.script(mlp()), X)
    assert session.layers == ["(input)", "(output)"]
    assert_rows(session.activations("(output)"), mlp()(X))
    with pytest.raises(ExplorerError, match="TorchScript"):
        session.activations("1")


@pytest.mark.parametrize("way", ["patched", "global"])
def test_a_checkpoint_is_refused_where_the_users_own_weights_would_run(tmp_path, way):
    torch.save(mlp(seed=1).state_dict(), tmp_path / "weights.pt")
    model, forward = mlp(), None
    if way == "patched":
        old = model.forward
        model.forward = lambda x: old(x * 2)
    else:
        forward = lambda copy, x: model[2](copy[:2](x))  # noqa: E731
    with pytest.raises(ExplorerError, match="your own model's weights"):
        Session(model, X, checkpoint=tmp_path / "weights.pt", forward=forward)


def test_a_side_branch_before_the_head_is_not_the_default_layer():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.pool = nn.Conv2d(1, 6, 3), nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
            self.gate, self.out = nn.Linear(6, 1), nn.Linear(6, 3)

        def forward(self, x):
            features = self.pool(self.conv(x))
            return self.out(features * self.gate(features))

    assert Session(Gated(), pictures())._source.default_layer == "pool"


def test_flops_of_fused_kernels_are_counted():
    table = Session(Tagger(), torch.ones(4, 7, dtype=torch.long)).summary()
    assert table.loc["lstm", "flops"] == 7 * 2 * 4 * 5 * (4 + 5)
    assert torch.backends.mkldnn.enabled


def test_flops_that_cannot_be_counted_are_blank_and_the_save_goes_on(tmp_path):
    class Uncountable(nn.Linear):
        def forward(self, x):
            if torch._C._len_torch_dispatch_stack():
                raise NotImplementedError("as custom kernels do under a dispatch mode")
            return super().forward(x)

    table = Session.open(Session(nn.Sequential(Uncountable(6, 3)), X).save(tmp_path)).summary()
    assert table["flops"].isna().all()
    assert table.loc["0", "params"] == 21
