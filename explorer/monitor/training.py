"""The monitor: what happens at each step of a training loop."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from explorer.base.errors import ExplorerError
from explorer.modules.wrappers import named_layers
from explorer.monitor import options
from explorer.monitor.blame import Judge
from explorer.monitor.collector import Collector
from explorer.monitor.comparing import InputCheck
from explorer.monitor.costs import CostCounter
from explorer.monitor.freezing import Freezer
from explorer.monitor.guard import Guard
from explorer.monitor.hooks import Hooks
from explorer.monitor.log import locate, read_log
from explorer.monitor.parameters import find_parameters
from explorer.monitor.phases import Epochs, Phase, PhaseTotals, Round
from explorer.monitor.ranks import Ranks
from explorer.monitor.record import MODEL, Costs, Event, Record, Snapshot, Start
from explorer.monitor.recorder import Recorder
from explorer.monitor.report import Report
from explorer.monitor.sampler import Sampler
from explorer.monitor.selection import Selector, select_layers
from explorer.monitor.statistics import Metric


class Monitor(Report):
    """Layer statistics and a NaN guard for a training loop.

        with explorer.Monitor(model) as monitor:
            for x, y in loader:
                loss = criterion(model(x), y)
                loss.backward()
                monitor.step(loss)
                optimizer.step()
                optimizer.zero_grad()
        monitor.table()

    layers: names, patterns such as "layer3.*" and module types. By default, linear, convolution and recurrent layers.
    every: how many iterations lie between two recorded steps.
    metrics: more columns, as {name: function of a tensor}.
    freeze: {parameter name: the number of iterations for which its gradient is dropped}.
    log, tensorboard: a file, and a folder or SummaryWriter, to write to as the run goes.
    guard: whether a non-finite loss raises FloatingPointError.
    check_inputs: compare what reaches the model with the batches that `phase` hands out.
    gradient_limits: the norms below and above which a weight gradient is flagged.
    scaler: the loop's GradScaler, whose scale is taken out of the gradients' statistics.
    start: the first iteration's number, for a resumed run.
    keep: the most recorded steps to hold in memory.
    group: the ranks that train together, or "local" to watch this process alone.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        layers: Selector | Iterable[Selector] | None = None,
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
        group: "torch.distributed.ProcessGroup | Literal['local'] | None" = None,
    ) -> None:
        options.check_model(model)
        self._model, self._modules = model, named_layers(model)
        self._every = options.check_count("every", every, 1)
        self._iteration = options.check_count("start", start, 0)
        metrics, limits = options.check_metrics(metrics), options.check_limits(gradient_limits)
        head = Start(type(self._modules[""]).__name__, self._every, self._iteration, tuple(metrics))
        super().__init__(Record(head, options.check_count("keep", keep, 2)))
        chosen = select_layers(self._modules, layers)
        self._parameters = find_parameters(model, self._modules)
        self._freezer = Freezer({} if freeze is None else freeze, self._parameters)
        self._ranks = Ranks(group)
        self._sampler = Sampler(self._modules, chosen, metrics, limits, options.check_scaler(scaler), self._ranks)
        self._recorder = Recorder(self._record, None if log is None else locate(log), tensorboard)
        self._guard = Guard(self._modules)
        self._judge = Judge(self._guard, self._modules, self._ranks, self._sampler.is_scaled) if guard else None
        self._hooks = Hooks(self._modules, self._guard if guard else None)
        self._inputs = InputCheck(self._report_input) if check_inputs else None
        self._counter = CostCounter(model)
        self._logs, self._sampled = log is not None, False
        self._collector: Collector | None = None
        self._round = Round(PhaseTotals("train"))
        self._epochs = Epochs()
        self._routine_until = 0
        """Steps before this iteration have nothing to do but guard. A small model feels each further call."""
        self._registered = self._in_with = self._warned_of_blindness = False

    @staticmethod
    def open(log: str | os.PathLike[str], *, run: int = -1, keep: int = 100_000) -> Report:
        """Read a log, even one that a crash cut short or that is still growing. A file may hold several runs."""
        return Report(read_log(locate(log), run, options.check_count("keep", keep, 2)))

    def register(self) -> Self:
        """Put the hooks on the model, unless they are there already."""
        if not self._registered:
            self._recorder.open(self._ranks.is_first)
            self._registered = True
            self._begin(self._round.name)
        return self

    def unregister(self) -> None:
        """Take the hooks off. What was recorded stays, and `register` carries on from there."""
        if self._registered:
            self._registered = False
            self._hooks.remove()
            self._counter.stop()
            self._collector = None
            self._begin(self._round.name)
            self._recorder.close()
            self._show()

    def __enter__(self) -> Self:
        self.register()
        self._in_with = True
        return self

    def __exit__(self, *error: object) -> None:
        self._in_with = False
        self.unregister()

    def phase(self, name: str, loader: Iterable[Any] | None = None, *, set_epoch: bool = False) -> Phase:
        """Start a phase such as "train" or "test", once an epoch. Looping over the result gives the loader's batches.

        With `set_epoch`, the loader's distributed sampler gets epoch 0 the first time, then 1, and so on.
        """
        if not isinstance(name, str):
            raise ExplorerError(f"A phase's name is text, such as 'train' or 'test', not a {type(name).__name__}.")

        def begin() -> Round:
            self._epochs.start(name, loader, set_epoch)
            return self._begin(name)

        return Phase(loader, begin, self._end, self._expect)

    def step(self, loss: Tensor | float | None = None) -> None:
        """Call on every rank, between the backward pass and the optimizer's step. In a test phase, it is optional.

        Without a loss, as for a batch that was skipped, there is nothing to guard.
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
        now, iteration = self._round, self._iteration
        now.stepped.tick()
        if iteration < self._routine_until and (self._judge is None or self._judge.acquit(loss or 0)):
            self._iteration += 1
            return
        if now.trains is None:
            now.trains = torch.is_grad_enabled() and self._modules[""].training
        snapshot = self._sample(loss, self._collector) if now.trains and self._collector else None
        failure = self._judge and self._judge.judge(iteration, now.name, loss or 0, now.trains, self._parameters)
        if now.trains:
            self._freezer.apply(iteration)
            self._iteration += 1
        self._hooks.new_pass()
        if snapshot or now.stepped.batches == 1 or self._iteration % self._every == 0:
            self._listen()
        if failure:
            self._recorder.add(failure)
            self._show()
            raise FloatingPointError(failure.message)
        if snapshot:
            self._recorder.warn_of_flags(snapshot)
            self._show(urgent=False)
        if now.trains:
            self._epochs.check()
        if self._inputs:
            self._inputs.check_fed()
        if now.trains and not (self._hooks.is_detailed or self._freezer.holds(self._iteration) or self._ranks.size > 1):
            self._routine_until = self._iteration + (-self._iteration - 1) % self._every

    def _sample(self, loss: float | None, collector: Collector) -> Snapshot:
        self._collector = None
        if not self._sampled:
            self._sampled = True
            self._counter.stop()
            # The model may have been wrapped, or its lazy layers built, since the monitor was made.
            self._parameters = find_parameters(self._model, self._modules)
            if self._logs:
                self._costs()
        snapshot = self._sampler.snapshot(
            self._iteration, math.nan if loss is None else loss, collector, self._parameters
        )
        self._recorder.add(snapshot)
        self._recorder.add(self._round.totals())
        if not (self._warned_of_blindness or any(label.tensor == "output" for label in snapshot.labels)):
            self._warned_of_blindness = True
            warnings.warn(
                f"The monitor saw none of its layers run in iteration {snapshot.step}, so it has only their weights. "
                "It does not look inside torch.compile or TorchScript: to see everything, run without them, as "
                "torch.compiler.set_stance('force_eager') does. Otherwise, call register() before the forward pass.",
                stacklevel=4,
            )
        return snapshot

    def _begin(self, name: str) -> Round:
        ended = self._round.totals()
        if ended.batches and ended != self._record.phases.get(ended.name):
            self._recorder.add(ended)
        self._round = Round(self._record.phases.get(name, PhaseTotals(name)))
        if name != ended.name or not self._registered:
            self._guard.reset()
        self._listen()
        return self._round

    def _end(self, ended: Round) -> None:
        if ended is self._round:
            self._begin("train")
            self._show(urgent=False)

    def _listen(self) -> None:
        """Choose who hears of the coming passes."""
        self._routine_until = 0
        may_train = self._registered and self._round.trains is not False
        due = self._iteration % self._every == 0 or not self._sampled
        if may_train and due and not self._collector:
            self._collector = self._sampler.collector()
        self._guard.ignores_evaluation = self._round.trains is True
        self._guard.learning = may_train and due
        sampling = (self._collector, None if self._sampled else self._counter) if may_train else ()
        counting = None if self._round.trains else self._round
        if self._registered:
            self._hooks.register(list(filter(None, (self._inputs, counting, *sampling))))

    def _expect(self, batch: Any) -> None:
        self._start_batch()
        if self._inputs:
            self._inputs.expect(batch)

    def _report_input(self, layer: str, difference: str) -> None:
        message = f"{difference} This was at iteration {self._iteration}, in phase {self._round.name!r}."
        self._recorder.add(Event(self._iteration, layer or MODEL, "input changed", message))
        warnings.warn(message, stacklevel=1)

    def _start_batch(self) -> None:
        self._hooks.new_pass()
        self._hooks.stay_last()

    def _count_batch(self) -> None:
        self._round.loaded.tick()

    def _costs(self) -> Costs | None:
        if self._sampled and self._record.costs is None and (costs := self._counter.costs()):
            self._recorder.add(costs)
        return self._record.costs

    def _phases(self) -> list[PhaseTotals]:
        totals = self._record.phases | {self._round.name: self._round.totals()}
        return [phase for phase in totals.values() if phase.batches]

    def _show(self, urgent: bool = True) -> None:
        if self._dashboard is not None:
            self._dashboard._refresh(urgent)
