import pickle

import lightning.pytorch as pl
import pytest
import torch
from torch.utils.data import DataLoader

from explorer import ExplorerError, Monitor
from explorer.lightning import MonitorCallback
from tests.monitor.loops import assert_table_describes, batches, hook_count, mlp, mlp_tensors, row
from tests.ranks import cpu_fsdp_strategy, run_ranks

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Module(pl.LightningModule):
    """Like many, it has no forward of its own."""

    def __init__(self):
        super().__init__()
        self.net = mlp()

    def configure_model(self):
        if isinstance(self.trainer.strategy, pl.strategies.ModelParallelStrategy):
            torch.distributed.fsdp.fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch, index):
        return self.net(batch).square().mean()

    validation_step = test_step = training_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def loader(data):
    return DataLoader(data, batch_size=None)


def trainer_with(*callbacks, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    options = {"accelerator": "cpu", "max_epochs": 1, "enable_model_summary": False, **quiet, **options}
    return pl.Trainer(callbacks=list(callbacks), use_distributed_sampler=False, **options)


def expected_for(batch, loss=lambda output: output.square().mean()):
    return {(f"net.{layer}", tensor): value for (layer, tensor), value in mlp_tensors(mlp(), batch, loss).items()}


def test_a_fit_with_accumulation_and_validation_is_described_and_unchanged(tmp_path):
    data, modules = batches(6), [Module(), Module()]
    callback = MonitorCallback(every=2, log=tmp_path, check_inputs=True)
    for module, callbacks in zip(modules, ([], [callback]), strict=True):
        trainer = trainer_with(*callbacks, max_epochs=2, accumulate_grad_batches=2, val_check_interval=3)
        trainer.fit(module, loader(data), loader(data[:2]))
    trainer.test(module, loader(data[:3]), verbose=False)
    torch.testing.assert_close(*(module.state_dict() for module in modules), rtol=0, atol=0)
    report = Monitor.open(tmp_path)
    assert_table_describes(report.table(), expected_for(torch.cat(data[:2])))
    assert report.table().equals(callback.monitor.table())
    assert report.losses()[0] == pytest.approx(mlp()(torch.cat(data[:2])).square().mean().item())
    counts = report.phases()[["batches", "iterations"]].T.to_dict("list")
    assert counts == {"train": [12, 6], "validation": [8, 0], "test": [3, 0]}
    assert report.summary().flops["(total)"] == 2 * (6 * 9 + 9 * 7 + 7 * 3)
    assert hook_count(module) == 0
    assert "convert_input" not in vars(trainer.precision_plugin)
    assert pickle.loads(pickle.dumps(callback))._options == callback._options


def test_a_change_between_the_loader_and_the_model_is_reported():
    class Scaling(Module):
        def on_after_batch_transfer(self, batch, index):
            return batch.mul_(2) if self.global_step == 1 else batch

    with pytest.warns(UserWarning, match="'net' did not receive the loader's batch: 48 of 48 .* iteration 1"):
        trainer_with(MonitorCallback(check_inputs=True)).fit(Scaling(), loader(batches(3)), loader(batches(1)))


def test_an_error_elsewhere_leaves_no_hook():
    module = Module()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        trainer_with(MonitorCallback()).fit(module, loader([torch.ones(2, 2)]))
    assert hook_count(module) == 0


def test_freezing_goes_by_the_step_of_a_resumed_run(tmp_path):
    module, start = Module(), mlp().fc3.weight
    trainer = trainer_with(MonitorCallback(freeze={"net.fc3.weight": 2}))
    trainer.fit(module, loader(batches(2)))
    assert module.net.fc3.weight.equal(start)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    callback = MonitorCallback(freeze={"net.fc3.weight": 2})
    trainer_with(callback, max_epochs=2).fit(module, loader(batches(2)), ckpt_path=tmp_path / "last.ckpt")
    assert not module.net.fc3.weight.equal(start)
    assert callback.monitor.iterations == 4


def test_misuse_is_explained():
    with pytest.raises(ExplorerError, match="no option 'evry'"):
        MonitorCallback(evry=3)
    with pytest.raises(ExplorerError, match="seen no training"):
        MonitorCallback().monitor.table()


def fit_until_nan():
    found, rank = {}, torch.distributed.get_rank()
    data = [batch.chunk(2)[rank] for batch in batches(4)]
    if rank:
        data[2][0, 0] = torch.nan
    strategies = {
        "ddp": "ddp",
        "fsdp1": cpu_fsdp_strategy(),
        "fsdp2": pl.strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1),
    }
    for name, strategy in strategies.items():
        callback = MonitorCallback(check_inputs=True)
        with pytest.raises(FloatingPointError) as caught:
            trainer_with(callback, devices=2, strategy=strategy).fit(Module(), loader(data), loader(data[:1]))
        found[name] = callback.monitor.table(), callback.monitor.summary(), str(caught.value)
    return found


@pytest.fixture(scope="module")
def ranks():
    return run_ranks(fit_until_nan)


@pytest.mark.parametrize("strategy", ["ddp", "fsdp1", "fsdp2"])
def test_two_ranks_describe_the_whole_and_stop_together(ranks, strategy):
    (table, summary, error), (_, _, other_error) = (rank[strategy] for rank in ranks)
    expected = expected_for(batches(1)[0])
    # Each rank's loss is a mean over half the batch.
    assert_table_describes(table, {key: x * 2 if key[1] == "output_grad" else x for key, x in expected.items()})
    assert row(table, "net.fc1", "input")["estimated"] == ""
    assert summary.loc["(total)", ["params", "flops"]].tolist() == [157, 276]
    assert error == other_error
    assert "on rank 1 at iteration 2. The first layer whose output went bad is 'net.fc1'" in error
