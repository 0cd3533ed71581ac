import pytest
import torch
from torch import nn

from explorer import Monitor
from explorer.monitor.guard import output_watcher
from tests.monitor.loops import Apply, batches, hook_count, mlp, train


def failure(model, data, **options):
    with pytest.raises(FloatingPointError) as caught, Monitor(model) as monitor:
        train(model, monitor, data, **options)
    assert hook_count(model) == 0
    return str(caught.value), monitor.flags().query("flag == 'non-finite loss'").layer.item()


def from_call(number, spoil):
    """A function that passes tensors through until its call `number`, counted from 0."""
    calls = iter(range(1000))
    return lambda x: spoil(x) if next(calls) >= number else x


@pytest.fixture(params=["small", "large"], autouse=True)
def probing(request, monkeypatch):
    """The guard holds small tensors and tests large ones at once. Both ways must give the same answers."""
    if request.param == "large":
        monkeypatch.setattr(output_watcher, "_SMALL", 0)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_layer_of_any_type_is_named_between_recorded_steps(inplace):
    model = mlp(inplace, log=Apply(from_call(7, lambda x: x.sub_(1).log_() if inplace else (x - 1).log())))
    # Changing a ReLU's output in place would break the backward pass.
    model.relu1 = nn.Identity()
    message, layer = failure(model, batches(10))
    assert layer == "log"
    assert "at iteration 7." in message
    assert "output went bad is 'log' (Apply)" in message
    assert ("It works in place" if inplace else "Its input and its own parameters are finite") in message
    assert "fc" not in message


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("spoil", [lambda y: y * torch.nan, lambda y: y.mul_(torch.inf)], ids=["copy", "in place"])
@pytest.mark.parametrize("layer", ["fc2", "flatten"])
def test_a_nan_planted_by_a_later_hook_is_that_layer_s(layer, inplace, spoil):
    model = mlp(inplace, twice=Apply(lambda x: x * 2), flatten=nn.Flatten())
    with Monitor(model) as monitor:
        train(model, monitor, batches(3))
        model.get_submodule(layer).register_forward_hook(lambda module, inputs, output: spoil(output))
        with pytest.raises(
            FloatingPointError, match=f"iteration 3. The first layer whose output went bad is '{layer}'"
        ):
            train(model, monitor, batches(1))


def test_a_hook_that_takes_another_s_place_is_noticed():
    model = mlp()
    spy = model.fc2.register_forward_hook(lambda *_: None)
    with Monitor(model) as monitor:
        train(model, monitor, batches(3))
        spy.remove()
        model.fc2.register_forward_hook(lambda module, inputs, output: output * torch.nan)
        with pytest.raises(FloatingPointError, match="output went bad is 'fc2'"):
            train(model, monitor, batches(1))


@pytest.mark.parametrize("iteration", range(7))
def test_every_step_of_an_interval_is_guarded(iteration):
    spoil = from_call(iteration, lambda x: x * torch.nan)
    model = mlp(fault=Apply(lambda x: spoil(x + 1)), relu=nn.ReLU(inplace=True))
    message = f"at iteration {iteration}. .* is 'fault'"
    with Monitor(model, every=4) as monitor, pytest.raises(FloatingPointError, match=message):
        train(model, monitor, batches(7))


def test_a_branch_that_is_added_in_place_does_not_frame_the_main_path():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.main, self.skip, self.relu = nn.Linear(9, 9), Apply(from_call(3, torch.log)), nn.ReLU(inplace=True)

        def forward(self, x):
            out = self.main(x)
            out += self.skip(x - 1)
            return self.relu(out)

    assert failure(mlp(block=Residual()), batches(5))[1] == "block.skip"


def test_a_long_step_forgets_calls_but_not_its_first_fault(monkeypatch):
    monkeypatch.setattr(output_watcher, "_MOST_CALLS", 2)
    assert failure(mlp(fault=Apply(lambda x: x / 0)), batches(1))[1] == "fault"


def test_a_bad_weight_is_named():
    model = mlp()
    model.fc2.weight.data[0, 0] = torch.nan
    message, layer = failure(model, batches(1))
    assert layer == "fc2"
    assert "Its weight is not finite" in message


def test_a_bad_batch_is_not_the_layer_s_fault():
    data = batches(4)
    data[3][0, 0] = torch.nan
    message, layer = failure(mlp(), data)
    assert layer == "fc1"
    assert "iteration 3" in message
    assert "look at the batch" in message


def test_a_function_between_layers_is_placed():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(9, 9), nn.Linear(9, 9)

        def forward(self, x):
            return self.b(self.a(x).log())

    message, layer = failure(mlp(block=Block()), batches(1))
    assert layer == "block.b"
    assert "after 'block.a' returned" in message


def test_a_bad_loss_function_blames_no_output():
    message, layer = failure(mlp(), batches(1), loss=lambda output: output.sum() * torch.inf)
    assert layer == "(model)"
    assert "No layer's output went bad" in message


@pytest.mark.parametrize("clip", [False, True])
def test_a_bad_gradient_is_traced_through_the_weights_that_it_spoiled(clip):
    model = mlp()
    model.relu2 = Apply(from_call(4, lambda x: x + (x * 0).sqrt()))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if clip:
        optimizer.register_step_pre_hook(lambda *_: nn.utils.clip_grad_norm_(model.parameters(), 1) and None)
    message, layer = failure(model, batches(9), optimizer=optimizer)
    assert layer == "fc2"
    assert "The loss is nan at iteration 5" in message
    assert "gradient went bad is 'fc2' (Linear), at iteration 4" in message


def test_a_mask_that_is_always_infinite_takes_no_blame():
    mask = Apply(lambda x: x.masked_fill(torch.arange(9) == 0, -torch.inf))
    model = mlp(mask=mask, softmax=nn.Softmax(1), fault=Apply(from_call(2, lambda x: x / 0)))
    assert failure(model, batches(3))[1] == "fault"


def test_large_finite_values_take_no_blame():
    model = mlp(huge=Apply(lambda x: x * 0 + 3e38), small=Apply(lambda x: x * 1e-38), fault=Apply(lambda x: x / 0))
    assert failure(model, batches(1))[1] == "fault"


def test_a_second_call_has_its_number():
    shared = Apply(from_call(1, lambda x: x * torch.nan))
    assert failure(mlp(shared=shared, again=shared), batches(1))[1] == "shared#2"


def test_without_a_with_block_the_error_takes_the_hooks_off():
    model = mlp()
    monitor = Monitor(model).register()
    train(model, monitor, batches(1))
    with pytest.raises(FloatingPointError, match="saw no pass"):
        monitor.step(float("inf"))
    assert hook_count(model) == 0


def test_a_loop_may_catch_the_error_and_go_on():
    model, data = mlp(), batches(3)
    data[1][0, 0] = torch.nan
    with Monitor(model) as monitor:
        with pytest.raises(FloatingPointError):
            train(model, monitor, data)
        train(model, monitor, data[2:])
        model.fc3.bias.data[0] = torch.nan
        with pytest.raises(FloatingPointError, match=r"iteration 3\. .* 'fc3'"):
            train(model, monitor, data[2:])


def test_a_test_phase_is_guarded_too_unless_the_guard_is_off():
    model = mlp(fault=Apply(lambda x: x * torch.nan)).eval()
    with Monitor(model, guard=False) as monitor, monitor.phase("test"), torch.no_grad():
        monitor.step(model(batches(1)[0]))
    with Monitor(model) as monitor, monitor.phase("test"), torch.inference_mode():
        loss = model(batches(1)[0])
        with pytest.raises(FloatingPointError, match=r"phase 'test'.*'fault'"):
            monitor.step(loss)
