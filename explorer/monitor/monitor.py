"""The monitor: what happens at each step of a training loop."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from explorer.base.errors import ExplorerError
from explorer.modules.fsdp import is_zero3, lacks_its_wrapper
from explorer.modules.parameters import LayerParameters, find_parameters
from explorer.modules.ranks import Group, Ranks
from explorer.modules.selectors import Selectors
from explorer.modules.wrappers import check_model, named_layers
from explorer.monitor import option_checks as options
from explorer.monitor.guard.loss_check import LossCheck
from explorer.monitor.guard.output_watcher import OutputWatcher
from explorer.monitor.inputs.input_check import InputCheck
from explorer.monitor.loop.freezing import frozen_until
from explorer.monitor.loop.hooks import MonitorHooks
from explorer.monitor.loop.phases import Phase, PhaseRound, PhaseTotals, SamplerEpochs
from explorer.monitor.measuring.activation_statistics import ActivationStatistics
from explorer.monitor.measuring.costs import CostCounter
from explorer.monitor.measuring.snapshots import SnapshotMaker
from explorer.monitor.measuring.tensor_summary import Metric
from explorer.monitor.results.entry_writer import EntryWriter
from explorer.monitor.results.log import log_path, read_log
from explorer.monitor.results.monitor_report import MonitorReport
from explorer.monitor.results.run_history import MODEL, CostTable, Event, RunHeader, RunHistory, Snapshot


class Monitor(MonitorReport):
    """Layer statistics and a NaN guard for a training loop.

        with explorer.Monitor(model) as monitor:
            for x, y in loader:
                loss = criterion(model(x), y)
                loss.backward()
                monitor.step(loss)
                optimizer.step()
                optimizer.zero_grad()
        monitor.table()

    Args:
        model: The model that the loop calls, with any DDP or FSDP wrapper.
        layers: Names, patterns such as "layer3.*", compiled regular expressions, module types or their names.
            By default, the linear, convolution and recurrent layers.
        every: How many iterations lie between two recorded steps.
        metrics: More columns for `table()`, as {name: function of a tensor}.
        freeze: {parameter name: the number of first iterations in which its gradient is dropped}.
        log: A file to append to as the run goes, for `Monitor.open`.
        tensorboard: A folder or SummaryWriter to write scalars to as the run goes.
        guard: Whether a non-finite loss raises FloatingPointError, naming the layer where it began.
        check_inputs: Whether to compare what reaches the model with the batches that `phase` hands out.
        gradient_limits: The norms below and above which a weight gradient is flagged.
        scaler: The loop's GradScaler, whose scale is taken out of the gradients' statistics.
        start: The first iteration's number, for a resumed run.
        keep: The most recorded steps to hold in memory.
        group: The process group that trains together, by default all ranks, or "local" for this process alone.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        layers: Selectors | None = None,
        every: int = 50,
        metrics: Mapping[str, Metric] | Iterable[Metric] | None = None,
        freeze: Mapping[str, int] | None = None,
        log: str | os.PathLike[str] | None = None,
        tensorboard: Any = None,
        guard: bool = True,
        check_inputs: bool = False,
        gradient_limits: tuple[float, float] = (1e-7, 1e4),
        scaler: Any = None,
        start: int = 0,
        keep: int = 1000,
        group: Group = None,
    ) -> None:
        check_model(model)
        self._model, self._modules = model, named_layers(model)
        self._every = options.check_count("every", every, 1)
        self._iteration = options.check_count("start", start, 0)
        metrics, limits = options.check_metrics(metrics), options.check_limits(gradient_limits)
        header = RunHeader(type(self._modules[""]).__name__, self._every, self._iteration, tuple(metrics))
        super().__init__(RunHistory(header, options.check_count("keep", keep, 2)))
        chosen = options.check_layers(layers, self._modules)
        self._parameters = self._find_parameters()
        self._frozen_until = frozen_until({} if freeze is None else freeze, self._parameters)
        self._ranks = Ranks(group, model)
        scaler = options.check_scaler(scaler)
        self._snapshots = SnapshotMaker(self._modules[""], chosen, metrics, limits, scaler, self._ranks)
        self._writer = EntryWriter(self._history, None if log is None else log_path(log), tensorboard)
        self._guard = OutputWatcher(self._modules[""])
        self._loss_check = LossCheck(self._guard, self._modules, self._ranks, scaler is not None) if guard else None
        self._hooks = MonitorHooks(self._modules, self._guard if guard else None)
        self._inputs = InputCheck(self._report_input) if check_inputs else None
        self._counter = CostCounter(model)
        self._logs, self._has_recorded = log is not None, False
        self._activations: ActivationStatistics | None = None
        self._round = PhaseRound(PhaseTotals("train"))
        self._epochs = SamplerEpochs()
        self._registered = self._in_with = self._warned_of_unseen_layers = False

    @staticmethod
    def open(log: str | os.PathLike[str], *, run: int = -1, keep: int = 100_000) -> MonitorReport:
        """Read a log, even one that a crash cut short or that is still growing.

            explorer.Monitor.open("monitor.jsonl").table()

        Args:
            log: The file or folder that `Monitor(log=...)` was given.
            run: Which of the file's runs to read, counted from 0. The default is the latest.
            keep: The most recorded steps to hold in memory.

        Returns:
            A report with a monitor's tables, dashboard and exports.
        """
        return MonitorReport(read_log(log_path(log), run, options.check_count("keep", keep, 2)))

    def register(self) -> Self:
        """Put the hooks on the model, unless they are there already, and return the monitor. `with` does this."""
        if not self._registered:
            self._writer.open(self._ranks.rank == 0)
            self._registered = True
            self._begin(self._round.name)
        return self

    def unregister(self) -> None:
        """Take the hooks off. What was recorded stays, and `register` carries on from there."""
        if self._registered:
            self._registered = False
            self._hooks.remove()
            self._counter.stop()
            self._activations = None
            self._begin(self._round.name)
            self._writer.close()
            self._show()

    def __enter__(self) -> Self:
        self.register()
        self._in_with = True
        return self

    def __exit__(self, *error: object) -> None:
        self._in_with = False
        self.unregister()

    def phase(self, name: str, loader: Iterable[Any] | None = None, *, set_epoch: bool = False) -> Phase:
        """Start a phase, once an epoch, so that its batches are counted and timed apart.

            for x, y in monitor.phase("train", loader): ...

        Args:
            name: Such as "train". One that starts with "test", "val", "eval" or "predict" does not train.
            loader: The phase's batches.
            set_epoch: Whether to give the loader's distributed sampler epoch 0 the first time, then 1, and so on.

        Returns:
            The phase. Loop over it for the loader's batches, use it in a `with`, or ignore it.
        """
        if not isinstance(name, str):
            raise ExplorerError(f"A phase's name is text, such as 'train' or 'test', not a {type(name).__name__}.")

        def begin() -> PhaseRound:
            self._epochs.start(name, loader, set_epoch)
            return self._begin(name)

        return Phase(loader, begin(), begin, self._end, self._start_batch)

    def step(self, loss: Tensor | float | None = None) -> None:
        """End an iteration: guard the loss, record the statistics if they are due, and drop frozen gradients.

        Call it on every rank, after `backward()` and before clipping and the optimizer's step. In a test phase, it is
        optional.

        Args:
            loss: The batch's loss. Without one, as for a batch that was skipped, there is nothing to guard.

        Raises:
            FloatingPointError: The loss is NaN or infinite on some rank. The message names the layer.
        """
        if not self._registered:
            raise ExplorerError("The monitor's hooks are off. Train inside `with monitor:`, or call register() first.")
        try:
            self._step(None if loss is None else options.loss_value(loss))
        except BaseException:
            if not self._in_with:
                self.unregister()
            raise

    def _step(self, loss: float | None) -> None:
        current, iteration = self._round, self._iteration
        current.stepped.tick()
        if current.trains is None:
            current.trains = torch.is_grad_enabled() and self._modules[""].training
        snapshot = self._record(loss, self._activations) if current.trains and self._activations else None
        failure = self._loss_check and self._loss_check.check(
            iteration, current.name, loss or 0, current.trains, self._parameters
        )
        if current.trains:
            for parameter, until in self._frozen_until.items():
                if iteration < until:
                    parameter.leaf.grad = None  # Not zero: momentum and weight decay would still move it.
            self._iteration += 1
        self._hooks.new_pass()
        if snapshot or current.stepped.batches == 1 or self._iteration % self._every == 0:
            self._choose_listeners()
        if failure:
            self._writer.add(failure)
            self._show()
            raise FloatingPointError(failure.message)
        if snapshot:
            self._writer.warn_of_flags(snapshot)
        self._show(urgent=False)
        if current.trains:
            self._epochs.check()
        if self._inputs:
            self._inputs.warn_if_no_batches()

    def _find_parameters(self) -> LayerParameters:
        if lacks_its_wrapper(self._model):
            raise ExplorerError(
                "This model is inside an FSDP wrapper, which alone knows where its weights are. "
                "Wrap it first, and give the monitor what FullyShardedDataParallel returned."
            )
        if any(map(is_zero3, self._model.parameters())):
            raise ExplorerError(
                "The monitor cannot read the weights and gradients that DeepSpeed ZeRO 3 partitions. "
                "Train this run without it, or under FSDP. explorer.capture does work under ZeRO 3."
            )
        found = find_parameters(self._model)
        return {name: found.get(module, {}) for name, module in self._modules.items()}

    def _record(self, loss: float | None, activations: ActivationStatistics) -> Snapshot:
        self._activations = None
        if not self._has_recorded:
            self._has_recorded = True
            self._counter.stop()
            # The model may have been wrapped, or its lazy layers built, since the monitor was made.
            self._parameters = self._find_parameters()
            if self._logs:
                self._costs()
        snapshot = self._snapshots.snapshot(
            self._iteration, math.nan if loss is None else loss, activations, self._parameters
        )
        self._writer.add(snapshot)
        self._writer.add(self._round.totals())
        if not (self._warned_of_unseen_layers or any(label.tensor == "output" for label in snapshot.labels)):
            self._warned_of_unseen_layers = True
            warnings.warn(
                f"The monitor saw none of its layers run in iteration {snapshot.step}, so it has only their weights. "
                "It does not look inside torch.compile or TorchScript: to see everything, run without them, as "
                "torch.compiler.set_stance('force_eager') does. Otherwise, call register() before the forward pass.",
                stacklevel=4,
            )
        return snapshot

    def _begin(self, name: str) -> PhaseRound:
        ended = self._round.totals()
        if ended.batches and ended != self._history.phases.get(ended.name):
            self._writer.add(ended)
        self._round = PhaseRound(self._history.phases.get(name, PhaseTotals(name)))
        if name != ended.name or not self._registered:
            self._guard.reset()
        self._choose_listeners()
        return self._round

    def _end(self, ended: PhaseRound) -> None:
        if ended is self._round:
            self._begin("train")
            self._show(urgent=False)

    def _choose_listeners(self) -> None:
        """Choose which listeners the hooks call in the coming passes."""
        may_train = self._registered and self._round.trains is not False
        due = self._iteration % self._every == 0 or not self._has_recorded
        if may_train and due and not self._activations:
            self._activations = self._snapshots.start()
        self._guard.ignores_evaluation = self._round.trains is True
        self._guard.calibrating = may_train and due
        recording = (self._activations, None if self._has_recorded else self._counter) if may_train else ()
        counting = None if self._round.trains else self._round
        if self._registered:
            self._hooks.register(list(filter(None, (self._inputs, counting, *recording))))

    def _start_batch(self, batch: Any) -> None:
        self._hooks.new_pass()
        self._hooks.stay_last()
        if self._inputs and batch is not None:
            self._inputs.expect(batch)

    def _report_input(self, layer: str, difference: str) -> None:
        message = f"{difference} This was at iteration {self._iteration}, in phase {self._round.name!r}."
        self._writer.add(Event(self._iteration, layer or MODEL, "input changed", message))
        warnings.warn(message, stacklevel=1)

    def _costs(self) -> CostTable | None:
        if self._has_recorded and self._history.costs is None and (costs := self._counter.costs()):
            self._writer.add(costs)
        return self._history.costs

    def _phases(self) -> list[PhaseTotals]:
        totals = self._history.phases | {self._round.name: self._round.totals()}
        return [phase for phase in totals.values() if phase.batches]

    def _show(self, urgent: bool = True) -> None:
        if self._dashboard is not None:
            self._dashboard._refresh(urgent)


class TrainerMonitor(Monitor):
    """A monitor for a trainer that owns the loop, and so must tell of each batch itself."""

    def ignore_calls(self, is_redirected: Callable[[nn.Module], bool]) -> None:
        """Pass over the calls of the model that the trainer has redirected to something other than `forward`."""
        self._hooks.is_redirected = is_redirected

    def start_batch(self, batch: Any = None) -> None:
        """Begin a new pass. `batch` is what `check_inputs` compares the model's input with."""
        self._start_batch(batch)

    def end_batch(self) -> None:
        """Count and time a batch of the current phase."""
        self._round.loaded.tick()
