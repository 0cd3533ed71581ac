import itertools

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from explorer import ExplorerError, Monitor
from explorer.monitor.loop import phases
from tests.monitor.loops import batches, mlp, train


@pytest.mark.parametrize("style", ["call", "loop", "with", "with, no step in test"])
def test_batches_iterations_and_times_are_kept_apart(style, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(phases, "perf_counter", lambda: now[0])
    model = mlp()

    def slow(count, seconds):
        for batch in batches(count):
            now[0] += seconds
            yield batch

    def work(name, data):
        if name == "train":
            return train(model.train(), monitor, data)
        with torch.no_grad():
            for batch in data:
                loss = model.eval()(batch).mean()
                if "no step" not in style:
                    monitor.step(loss)
        return None

    with Monitor(model, every=2) as monitor:
        for name, count, seconds in [("train", 3, 2.0), ("test", 2, 0.5)] * 2:
            now[0] += 100
            data = slow(count, seconds)
            if style == "call":
                monitor.phase(name, data)
                work(name, data)
            elif style == "loop":
                work(name, monitor.phase(name, data))
            else:
                with monitor.phase(name):
                    work(name, data)
    assert monitor.phases().to_dict("split")["data"] == [[6, 6, 12.0, 2.0, 2.0], [4, 0, 2.0, 0.5, 0.5]]
    assert (monitor.batches, monitor.iterations, set(monitor.table().step)) == (10, 6, {0, 2, 4})


def test_accumulation_sees_more_batches_than_iterations_and_a_break_loses_none():
    model = mlp()
    with Monitor(model) as monitor:
        phase = monitor.phase("train", batches(9))
        assert len(phase) == 9
        for index, batch in enumerate(phase, 1):
            model(batch).sum().backward()
            if index % 3 == 0:
                monitor.step(0.0)
            if index == 7:
                break
    assert (monitor.batches, monitor.iterations) == (7, 2)


def test_a_phase_of_another_name_trains_if_the_model_does():
    model = mlp()
    with Monitor(model) as monitor:
        train(model, monitor, monitor.phase("warmup", batches(2)))
        with monitor.phase("holdout"), torch.no_grad():
            monitor.step(model(batches(1)[0]))
    assert monitor.phases().iterations.to_dict() == {"warmup": 2, "holdout": 0}


def loader_of(shuffle=True, batched=False):
    data = batches(1, (12, 6))[0]
    sampler = DistributedSampler(data, num_replicas=2, rank=0, shuffle=shuffle)
    options = {"batch_sampler": BatchSampler(sampler, 3, False)} if batched else {"sampler": sampler, "batch_size": 3}
    return DataLoader(data, **options), sampler


@pytest.mark.parametrize("batched", [False, True])
def test_set_epoch_counts_each_phase_s_own_rounds(batched):
    model, (loader, sampler), (other, _) = mlp(), loader_of(batched=batched), loader_of()
    epochs = []
    with Monitor(model) as monitor:
        for _ in range(3):
            train(model, monitor, monitor.phase("train", loader, set_epoch=True))
            epochs.append(sampler.epoch)
            monitor.phase("test", other, set_epoch=True)
        with pytest.raises(ExplorerError, match="needs the loader"):
            monitor.phase("train", set_epoch=True)
    assert epochs == [0, 1, 2]


def test_one_phase_looped_over_again_goes_on_from_a_resumed_epoch():
    model, (loader, sampler) = mlp(), loader_of()
    sampler.set_epoch(7)
    with Monitor(model) as monitor:
        phase = monitor.phase("train", loader, set_epoch=True)
        assert [sampler.epoch for _ in range(2) for _ in phase] == [7, 7, 8, 8]


def test_an_epoch_that_never_advances_is_warned_of_and_left_alone():
    model, (loader, sampler) = mlp(), loader_of()
    with Monitor(model) as monitor:
        train(model, monitor, monitor.phase("train", loader))
        with pytest.warns(UserWarning, match="DistributedSampler is still 0"):
            train(model, monitor, monitor.phase("train", loader))
    assert sampler.epoch == 0


@pytest.mark.parametrize("shuffle", [False, True])
def test_no_warning_when_the_order_is_fixed_or_the_loop_sets_the_epoch(shuffle, recwarn):
    model, (loader, sampler) = mlp(), loader_of(shuffle)
    with Monitor(model) as monitor:
        for epoch in range(3):
            monitor.phase("train", loader)
            sampler.set_epoch(epoch * shuffle)
            train(model, monitor, loader)
    assert not recwarn


def test_the_first_batch_that_reaches_the_model_changed_is_reported():
    model, data = mlp(), [{"label": torch.zeros(8), "image": batch.view(8, 2, 3)} for batch in batches(5)]
    before, counter = data[2]["image"][1, 0, 2].item(), itertools.count()

    def prepare(batch):
        if next(counter) >= 2:
            batch["image"][1, 0, 2] = 9
        return batch["image"].flatten(1)

    with Monitor(model, check_inputs=True) as monitor, pytest.warns(UserWarning, match="did not receive") as caught:
        train(model, monitor, map(prepare, monitor.phase("train", data)))
    ((_, flag, step, _, times, detail),) = monitor.flags().to_numpy()
    assert (flag, step, times, len(caught)) == ("input changed", 2, 1, 1)
    assert "batch['image']" in detail
    assert f"1 of 48 values differ, first at (1, 0, 2), where {before:.8g} became 9" in detail


def test_check_inputs_says_when_it_cannot_see_the_batches():
    model = mlp()
    with Monitor(model, check_inputs=True) as monitor, pytest.warns(UserWarning, match="Loop over the phase"):
        train(model, monitor, batches(1))
