import pytest
import torch
from torch import nn

from explorer import ExplorerError, trace_inputs
from tests.monitor.loops import Apply, batches, hook_count, mlp


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(channels, 2, 1), nn.BatchNorm2d(2)

    def forward(self, x):
        return self.norm(self.conv(x))


class RangeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.deep, self.drop = Block(1), Block(2), nn.Dropout()

    def forward(self, x):
        x = self.first(x)
        return self.drop(self.deep(self.deep(x) + x))


def inputs(model, batch, **options):
    trace = trace_inputs(model, batch, **options)
    return dict(zip(trace.layer, trace.input, strict=True))


def test_a_reused_block_is_explained_and_the_model_is_left_as_found():
    model, images = RangeNet(), torch.rand(2, 1, 160, 1000)
    before = {name: value.clone() for name, value in model.state_dict().items()}, torch.get_rng_state()
    trace = trace_inputs(model, (images, torch.zeros(2)))
    assert trace.query("type == 'Block'")[["layer", "call", "shape", "input", "source"]].to_numpy().tolist() == [
        ["first", 1, (2, 1, 160, 1000), "the batch itself", ""],
        ["deep", 1, (2, 2, 160, 1000), "the output of 'first'", "first"],
        ["deep", 2, (2, 2, 160, 1000), "computed from the output of 'deep', 'first'", "deep, first"],
    ]
    assert trace.layer.tolist()[:5] == ["(model)", "first", "first.conv", "first.norm", "deep"]
    assert (len(trace), trace.changed_batch.any()) == (11, False)
    torch.testing.assert_close((dict(model.state_dict()), torch.get_rng_state()), before, rtol=0, atol=0)
    assert all(module.training for module in model.modules())
    assert hook_count(model) == 0


@pytest.mark.parametrize(
    ("prepare", "expected"),
    [
        (lambda x: x.contiguous(), "the batch itself"),
        (lambda x: x.clone(), "an unchanged copy of the batch"),
        (lambda x: x.view(4, 2, 6), "a reshaped copy of the batch"),
        (lambda x: (x - x.mean()) / 2, "a changed copy of the batch"),
        (lambda x: x[:3], "a changed copy of the batch"),
        (lambda x: x.mul_(2), "the batch itself, changed in place by 'forward='"),
        (lambda x: torch.ones(8, 6), "made in the model, or outside torch"),
    ],
)
def test_what_became_of_the_batch(prepare, expected):
    assert inputs(mlp(), batches(1)[0], forward=lambda model, x: model(prepare(x)))["fc1"] == expected


@pytest.mark.parametrize(
    "culprit",
    [nn.ReLU(inplace=True), nn.Dropout(inplace=True), Apply(lambda x: (x.data[0].zero_(), x)[1])],
    ids=["relu", "dropout, in training only", "through .data"],
)
def test_the_module_that_changes_the_batch_is_named_and_the_user_s_batch_is_safe(culprit):
    (batch,) = batches(1)
    trace = trace_inputs(nn.Sequential(nn.Identity(), nn.Sequential(nn.Flatten(), culprit), nn.Linear(6, 2)), batch)
    assert trace.query("changed_batch").layer.tolist() == ["1.1"]
    assert trace.input.iloc[-1] == "the batch itself, changed in place by '1.1'"
    assert batch.equal(batches(1)[0])


def test_an_output_changed_in_place_is_no_longer_that_output():
    def forward(model, x):
        y = model["a"](x)
        y += x
        return model["c"](model["b"](y))

    model = nn.ModuleDict({"a": nn.Linear(6, 6), "b": nn.ReLU(inplace=True), "c": nn.Linear(6, 6)})
    found = inputs(model, batches(1)[0], forward=forward)
    assert (found["b"], found["c"]) == ("computed from the output of 'a' and the batch", "the output of 'b'")


def test_a_dict_batch_says_which_part():
    batch = {"label": torch.zeros(8), "image": batches(1)[0]}
    assert inputs(mlp(), batch)["fc1"] == "the batch itself (batch['image'])"


def test_a_failure_says_where_and_leaves_no_hook():
    model = mlp(extra=nn.Linear(2, 9))
    with pytest.raises(ExplorerError, match=r"in extra, which received the output of 'relu1' with shape \(8, 9\)"):
        trace_inputs(model, batches(1)[0])
    assert hook_count(model) == 0
    with pytest.raises(ExplorerError, match="holds no tensor"):
        trace_inputs(model, torch.utils.data.DataLoader([1]))
