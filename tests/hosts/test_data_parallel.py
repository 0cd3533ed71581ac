"""The monitor under nn.DataParallel, which takes two GPUs, imitated with torch's replicas and a thread for each."""

import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from explorer import Monitor
from tests.monitor.loops import Apply, assert_table_describes, batches, mlp, mlp_tensors, train

MEETING = threading.Barrier(2, timeout=60)


def meet(x):
    """The replicas wait for each other inside the model, as those of a synchronized BatchNorm do."""
    MEETING.wait()
    return x.clone()


def replicate(module, first):
    replica = module._replicate_for_data_parallel()
    replica._modules.update({name: replicate(child, first) for name, child in module.named_children()})
    for name, weight in module.named_parameters(recurse=False):
        setattr(replica, name, weight.view_as(weight) if first else weight.clone())
    return replica


class TwoDevices(nn.DataParallel):
    def __init__(self, module):
        nn.Module.__init__(self)
        self.module, self.device_ids = module, [0, 1]

    def forward(self, x):
        def run(index, gradients=torch.is_grad_enabled()):  # noqa: B008
            with torch.set_grad_enabled(gradients):
                return replicate(self.module, first=index == 0)(x.chunk(2)[index])

        with ThreadPoolExecutor(2) as threads:
            return torch.cat(list(threads.map(run, range(2))))


def whole():
    return TwoDevices(mlp(meet=Apply(meet)))


def in_part():
    first, *others = mlp(meet=Apply(meet)).named_children()
    return nn.Sequential(OrderedDict([first, ("rest", TwoDevices(nn.Sequential(OrderedDict(others))))]))


@pytest.mark.parametrize("make", [whole, in_part])
def test_each_layer_has_one_row_for_the_whole_batch(make):
    model, data = make(), batches(2)
    with Monitor(model, check_inputs=True) as monitor:
        train(model, monitor, monitor.phase("train", data))
    table = monitor.table()
    assert_table_describes(table.assign(layer=table.layer.str.removeprefix("rest.")), mlp_tensors(mlp(), data[0]))
    assert "input changed" not in monitor.flags().to_csv()


def test_costs_and_batches_are_counted_once():
    found = []
    for model in (whole(), mlp(meet=Apply(torch.clone))):
        with Monitor(model) as monitor:
            train(model, monitor, batches(1))
            with monitor.phase("test"), torch.no_grad():
                for batch in batches(3):
                    model(batch)
        found.append((monitor.summary().to_csv(), monitor.phases()["batches"].tolist()))
    assert found[0] == found[1]


@pytest.mark.parametrize("make", [whole, in_part])
@pytest.mark.parametrize("item", [0, 7])
def test_the_guard_says_what_it_says_without_replicas(make, item):
    messages = []
    for model in (make(), mlp(meet=Apply(torch.clone))):
        data = batches(3)
        data[2][item] = 1e4
        layer = next(module for name, module in model.named_modules() if name.endswith("fc2"))
        layer.register_forward_hook(lambda module, args, output: output.where(output.abs() < 100, torch.nan))
        with pytest.raises(FloatingPointError, match="fc2") as caught, Monitor(model) as monitor:
            train(model, monitor, data)
        messages.append(str(caught.value).replace("rest.", ""))
    assert messages[0] == messages[1]
