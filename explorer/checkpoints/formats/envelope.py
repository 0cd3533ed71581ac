"""Walk whatever was saved, and list the tensors in it by the keys that lead to them."""

import copy
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from explorer.checkpoints.files import Reader, check_claim, parsing
from explorer.checkpoints.formats.pickles import Global, InertDict, InertObject, attributes
from explorer.checkpoints.formats.rebuild import rebuild
from explorer.checkpoints.formats.torch_file import TorchFile
from explorer.checkpoints.tensors import LazyTensor
from explorer.checkpoints.values import ExtraState, InMemory, Sharded, Unreadable

Key = tuple[str, ...]
"""The keys from the top of a file down to one value. Each may hold dots: ("state_dict", "fc.weight")."""

TRAINING_STATE = re.compile(
    r"(optim(i[sz]ers?)?|lr_schedulers?|rng|random)(_?\d+|_states?(_dicts?)?)?"
    r"|(datamodule_)?hyper_parameters|loops|frozen_param_fragments"
)
EXTRA_STATE = "_extra_state"
BATCH_COUNT = "num_batches_tracked"

_COUNTERS = {
    "epoch": re.compile(r"(current_|cur_|last_)?epoch(_idx)?|epochs_run|phase_idx"),
    "step": re.compile(r"(global_|train_)?step|global_steps|iter(ation|_num)?|num_updates"),
}
_NOT_PROGRESS = re.compile("config|cfg|args|param|sched|data|loader|sampler|best")
_MAX_DEPTH = 24
_COUNTER_DEPTH = 3


def counter_kind(key: Key) -> str | None:
    """Whether the value at `key` is the epoch or the step that training had reached."""
    if not 0 < len(key) <= _COUNTER_DEPTH or any(map(_NOT_PROGRESS.search, key[:-1])):
        return None
    return next((kind for kind, pattern in _COUNTERS.items() if pattern.fullmatch(key[-1])), None)


@dataclass
class Envelope:
    """`skipped` names the training state that was passed over. `descriptions` are fairscale's, of flat parameters."""

    tensors: dict[Key, LazyTensor] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    counters: dict[Key, float] = field(default_factory=dict)
    descriptions: dict[Key, Any] = field(default_factory=dict)
    module_metadata: dict[Key, Any] = field(default_factory=dict)


def open_envelope(source: TorchFile) -> Envelope:
    with parsing(source.file.path):
        return _TensorFinder(source.file.path, source, 2 * source.pickle_length + 1000).run(source.root)


def open_live_envelope(path: Path, root: Any) -> Envelope:
    """The same, for real objects that `torch.load` has made."""
    with parsing(path):
        return _TensorFinder(path, None, 10**8).run(root)


def plain_value(node: Any, source: TorchFile, name: str, reader: Reader) -> Any:
    """`node` as real containers, scalars and tensors."""
    made: dict[int, Any] = {}
    claimed = 0

    def make(value: Any) -> Any:
        if id(value) not in made:
            made[id(value)] = build(value)
        return made[id(value)]

    def build(value: Any) -> Any:
        nonlocal claimed
        if isinstance(value, dict):
            return {make(key): make(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(make(item) for item in value)
        if not isinstance(value, InertObject | Global):
            return value
        tensor = rebuild(value, source, name) or Unreadable(source.file.path, name, "a pickled object")
        claimed += tensor.nbytes
        check_claim(source.file.path, claimed, source.file.size)
        return tensor.read(reader)

    with parsing(source.file.path), source.reader:
        return make(node)


class _TensorFinder:
    """A pickle may refer to one container many times, or to itself, so the walk counts its steps."""

    def __init__(self, path: Path, source: TorchFile | None, budget: int) -> None:
        self._path, self._source, self._budget = path, source, budget
        self._found = Envelope()
        self._rebuilt: dict[int, LazyTensor | None] = {}
        self._closed: dict[int, Any] = {}  # Containers being walked, and those found to hold no tensor.

    def run(self, root: Any) -> Envelope:
        self._visit((), root)
        return self._found

    def _spend(self, steps: int) -> None:
        self._budget -= steps
        if self._budget < 0:
            raise ValueError("its pickle refers to the same data over and over")

    def _visit(self, key: Key, node: Any) -> None:
        self._spend(1)
        if (tensor := self._tensor(key, node)) is not None:
            self._found.tensors[key] = tensor
        elif isinstance(node, int | float):
            if not isinstance(node, bool) and 0 <= node < 2**60 and counter_kind(key):
                self._found.counters[key] = node
        elif id(node) not in self._closed and len(key) < _MAX_DEPTH and (children := self._children(key, node)):
            self._closed[id(node)] = node
            before = len(self._found.tensors)
            for name, child in children:
                if isinstance(name, str | int):
                    self._visit((*key, str(name)), child)
            if len(self._found.tensors) > before:
                del self._closed[id(node)]

    def _tensor(self, key: Key, node: Any) -> LazyTensor | None:
        extra = bool(key) and key[-1].endswith(EXTRA_STATE) and key[-1].rpartition(".")[2] == EXTRA_STATE
        if self._source is None:
            if isinstance(node, torch.Tensor):
                if node.is_meta:
                    return Unreadable(self._path, ".".join(key), "a tensor on the meta device", needs_pickle=False)
                return InMemory.of(node.detach())
            return ExtraState(lambda reader: copy.deepcopy(node)) if extra else None
        if not extra and not isinstance(node, InertObject):
            return None
        name = ".".join(key)
        if id(node) not in self._rebuilt:
            self._rebuilt[id(node)] = rebuild(node, self._source, name)
        if (rebuilt := self._rebuilt[id(node)]) is not None:
            self._spend(len(rebuilt.pieces) if isinstance(rebuilt, Sharded) else 0)
            return rebuilt
        if extra:
            if self._holds_objects(node, self._source):
                return Unreadable(self._path, name, "a pickled object")
            return ExtraState(partial(plain_value, node, self._source, name))
        if node.name and ("_parameters" in node.fields or node.maker.module.startswith("__torch__")):
            return Unreadable(self._path, name, f"a whole pickled module ({node.name}), not a state dict")
        return None

    def _holds_objects(self, node: Any, source: TorchFile) -> bool:
        pending, seen = [node], set()
        while pending:
            value = pending.pop()
            if isinstance(value, dict | list | tuple) and id(value) not in seen:
                seen.add(id(value))
                self._spend(len(value))
                pending += [*value, *value.values()] if isinstance(value, dict) else value
            elif isinstance(value, InertObject | Global) and rebuild(value, source) is None:
                return True
        return False

    def _keep_metadata(self, key: Key, node: Any) -> None:
        own = attributes(node.state if isinstance(node, InertDict) else getattr(node, "__dict__", None))
        if isinstance(node, dict) and isinstance(metadata := own.get("_metadata"), dict):
            self._spend(len(metadata))
            for name, settings in metadata.items():
                if isinstance(name, str) and isinstance(settings, dict):
                    self._found.module_metadata[*key, name] = self._plain_settings(settings, 3)

    def _plain_settings(self, settings: dict[Any, Any], depth: int) -> dict[str, Any]:
        """torch notes there how one load was to be done, which must not carry over to another."""
        self._spend(len(settings))
        return {
            name: self._plain_settings(value, depth - 1) if isinstance(value, dict) else value
            for name, value in settings.items()
            if isinstance(name, str) and name != "assign_to_params_buffers"
            if isinstance(value, int | float | str | None) or (depth and isinstance(value, dict))
        }

    def _children(self, key: Key, node: Any) -> Iterable[tuple[Any, Any]] | None:
        if isinstance(node, InertObject):
            node = node.items or node.fields
        elif isinstance(node, torch.nn.Module):
            node = node.state_dict()
        elif self._source is None and not isinstance(node, dict | list | tuple | type):
            node = getattr(node, "__dict__", None)
        self._keep_metadata(key, node)
        if not isinstance(node, dict | list | tuple) or not node:
            return None
        if key and TRAINING_STATE.fullmatch(key[-1]):
            self._found.skipped.append(".".join(key))
            return None
        if isinstance(node, dict) and "param_groups" in node:  # An optimizer's, under whatever name.
            self._found.skipped.append(".".join(key) or "optimizer")
            return [(name, child) for name, child in node.items() if name not in ("state", "param_groups")]
        if isinstance(node, dict) and "param_metadata" in node:
            self._found.descriptions[key] = node
            return None
        return node.items() if isinstance(node, dict) else enumerate(node)
