import dataclasses
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from explorer import ExplorerError, Session
from tests.models import ConvNet, Lazy, RowCounter, assert_rows, mlp, pictures, plain, vectors


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_layers_come_in_running_order_with_each_call_of_a_reused_module():
    model, images = ConvNet(), pictures()
    session = Session(model, images, pool="flatten")
    assert session.layers == [
        *["(input)", "conv", "bn", "relu", "conv2", "relu#2"],
        *["global_pool.0", "global_pool.1", "global_pool", "drop", "fc", "(output)"],
    ]
    first, second = plain(model, "relu", images)
    assert_rows(session.activations("relu"), first)
    assert_rows(session.activations("relu#2"), second)


def test_inplace_operations_overwrite_neither_rows_nor_the_users_data():
    model = nn.Sequential(Apply(lambda x: x.sub_(0.5)), nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True))
    images = pictures()
    session = Session(model, images, pool="flatten")
    assert torch.equal(images, pictures())
    assert_rows(session.activations("(input)"), images)
    assert_rows(session.activations("1"), model[1](images - 0.5))
    assert_rows(session.activations("2:input"), model[1](images - 0.5))


@dataclasses.dataclass
class Result:
    loss: torch.Tensor
    features: torch.Tensor


@pytest.mark.parametrize(
    "wrap",
    [lambda x: (x, -x), lambda x: [None, x], lambda x: {"aux": -x, "logits": x}, lambda x: Result(x.sum(), x)],
    ids=["tuple", "list", "dict", "dataclass"],
)
def test_structured_outputs_give_their_main_tensor(wrap):
    model, (x, y) = nn.Sequential(mlp(), Apply(wrap)), vectors()
    session = Session(model, (x, y))
    assert_rows(session.activations("(output)"), model[0](x))
    assert session.samples["prediction"].tolist() == model[0](x).argmax(1).tolist()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_are_captured_as_float32(dtype):
    if dtype == torch.float16 and torch.__version__ < "2.2":
        pytest.skip("this torch has no float16 on the CPU")
    model, (x, _) = mlp().to(dtype), vectors()
    assert_rows(Session(model, x).activations("1"), model[:2](x.to(dtype)), 1e-2)


def test_a_model_that_squeezes_a_last_batch_of_one():
    model, (x, _) = nn.Sequential(nn.Linear(6, 1), Apply(torch.squeeze)), vectors(9)
    assert_rows(Session(model, x, batch_size=4).activations("(output)"), model(x))
    assert_rows(Session(model, x[:1]).activations("(output)"), model(x)[:1])


def test_tokens_folded_into_the_batch_axis_sequence_first():
    fold = Apply(lambda x: x.transpose(0, 1).reshape(-1, 4))
    model, x = nn.Sequential(fold, nn.Linear(4, 5)), pictures(7, (3, 4))
    assert_rows(Session(model, x, pool="mean").activations("1"), model[1](x).mean(1))


def test_an_unclear_layout_is_refused_with_the_option_that_settles_it():
    model, x = nn.Sequential(nn.Linear(5, 6), Apply(lambda x: x @ x.transpose(1, 2))), pictures(4, (40, 5))
    session = Session(model, x)
    with pytest.raises(ExplorerError, match=r'which axis.*pool="flatten"'):
        session.activations("1")
    assert_rows(session.activations("1", pool=lambda scores: scores.mean(2)), model(x).mean(2))


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        ("globalpool", {}, "Did you mean 'global_pool'"),
        ("relu#3", {}, "Did you mean 'relu#2'"),
        (3, {}, "by its name"),
        ("conv", {"pool": "median"}, "no pooling 'median'"),
        ("conv", {"pool": "cls"}, "feature map"),
        ("conv", {"pool": lambda x: x.mean(0)}, "a row for each"),
        ("conv", {"pool": lambda x: x.mean(7)}, "pool= failed"),
    ],
)
def test_bad_requests_name_their_cause(layer, options, message):
    with pytest.raises(ExplorerError, match=message):
        Session(ConvNet(), pictures()).activations(layer, **options)


def test_a_short_name_must_fit_one_layer_and_an_exact_name_wins():
    model, (x, _) = nn.Sequential(mlp(classes=6), mlp(seed=1)), vectors()
    session = Session(model, x)
    assert_rows(session.activations("1"), model(x))
    with pytest.raises(ExplorerError, match=r"0\.2, 1\.2"):
        session.activations("2")


def test_a_layer_that_some_batches_skip_is_refused():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.always, self.sometimes = nn.Linear(1, 2), nn.Linear(2, 2)

        def forward(self, x):
            return self.always(x) if (x == 50).all() else self.sometimes(self.always(x))

    session = Session(Branching(), torch.arange(51.0)[:, None], batch_size=5)
    assert session.activations("always").shape == (51, 2)
    with pytest.raises(ExplorerError, match="starts at item 50"):
        session.activations("sometimes")


def test_a_later_pass_stops_at_its_layer():
    model = ConvNet()
    head = RowCounter(model.fc)
    session = Session(model, pictures(), layers=["fc"])
    assert head.take() >= 12
    session.activations("bn")
    assert head.take() == 0


def test_a_model_that_samples_gives_layers_that_agree():
    model = nn.Sequential(Apply(lambda x: x + torch.randn_like(x)), nn.Linear(6, 2))
    session = Session(model, vectors()[0], layers=["0"], batch_size=4)
    assert_rows(session.activations("1"), model[1](torch.from_numpy(session.activations("0"))))


class Counting(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen += len(x)
        if self.fault and len(x) == 7:
            raise self.fault()
        return x


@pytest.mark.parametrize("fault", [None, RuntimeError, KeyboardInterrupt])
def test_the_model_and_the_random_state_are_left_as_found(fault):
    model = nn.Sequential(ConvNet(), Counting(fault))
    model(pictures(3)).sum().backward()
    model[0].bn.eval()
    model[0].fc.register_forward_hook(lambda *_: None)
    data = Lazy(20, lambda at: torch.rand(1, 8, 8) + random.random() + np.random.rand())

    def state():
        hooks = [(len(m._forward_hooks), len(m._forward_pre_hooks), m.training) for m in model.modules()]
        tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters()), torch.get_rng_state()]
        return (
            hooks,
            [t.tolist() for t in tensors],
            random.getstate(),
            repr(np.random.get_state(legacy=False)["state"]["pos"]),
        )

    before = state()
    if fault is None:
        session = Session(model, data, batch_size=7)
        session.activations("0.conv2:input")
        session.summary()
    else:
        with pytest.raises(KeyboardInterrupt if fault is KeyboardInterrupt else ExplorerError):
            Session(model, data, batch_size=7)
    assert state() == before
    assert torch.is_grad_enabled()


def test_summary_agrees_with_formulas_and_with_torchs_counter():
    model = ConvNet()
    table = Session(model, pictures()).summary()
    assert table.loc["conv2"].tolist() == ["Conv2d", (16, 8, 8), 8 * 16 * 9 + 16, 2 * 8 * 16 * 9 * 64, 16 * 64]
    with FlopCounterMode(display=False) as counter:
        model(pictures(1))
    assert table.loc["(total)", "flops"] == counter.get_total_flops()
    assert table.loc["(total)", "params"] == sum(parameter.numel() for parameter in model.parameters())
    assert table.loc["(total)", "activations"] == 3 * 512 + 2 * 1024 + 3 * 64 + 10


def test_the_bar_names_the_device_and_past_a_minute_the_ways_to_shorten(capsys, monkeypatch, tmp_path):
    Session(mlp(seed=11), vectors()[0], cache=tmp_path)
    assert "on cpu" in (shown := capsys.readouterr().err)
    assert "limit=" not in shown
    monkeypatch.setattr("explorer.base.progress._LONG_SECONDS", 0)
    Session(mlp(seed=12), vectors()[0], cache=tmp_path)
    assert "limit= or device=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: Session(x, mlp()), "model comes first"),
        (lambda x: Session(mlp().to("meta"), x), "meta device"),
        (lambda x: Session(nn.LazyLinear(2), x), "lazy layers"),
        (lambda x: Session(mlp(), x, device="quantum"), "cannot use device"),
        (lambda x: Session(mlp(inputs=4), x), r"failed on the batch float32\[4, 6\]"),
        (lambda x: Session(mlp(), x, forward=lambda model, batch: mlp()(batch)), "never called the model"),
    ],
)
def test_a_model_that_cannot_run_says_why(make, message):
    with pytest.raises(ExplorerError, match=message):
        make(vectors()[0])
