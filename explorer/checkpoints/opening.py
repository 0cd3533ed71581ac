"""From a path to the named tensors that the user's options select."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from explorer.base.errors import CheckpointError
from explorer.base.wording import some
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.entries import Entry, Parts, entries_of, select
from explorer.checkpoints.files import File, check_claim, damaged, parsing, read_json
from explorer.checkpoints.finding.folder import FoundCheckpoint
from explorer.checkpoints.finding.saved_models import CONFIG, is_adapter_file, model_folder
from explorer.checkpoints.finding.search import find_one
from explorer.checkpoints.layouts import single
from explorer.checkpoints.options import Checkpoint
from explorer.checkpoints.values import InMemory, Sharded, Unreadable

_MAX_NAME_PARTS = 100  # Matching tries every prefix of every name.


@dataclass(frozen=True)
class OpenedCheckpoint:
    """`entries` are those under `key=`, and `root` is that key in full."""

    path: Path
    contents: Contents
    root: Parts | None
    entries: list[Entry]
    other_forms: tuple[Path, ...]
    """A file of each other form in which the folder holds this step."""

    @property
    def folder(self) -> Path:
        return model_folder(self.contents.files[0].absolute())

    @cached_property
    def config(self) -> dict[str, Any]:
        """The config.json that transformers saved with the weights. Empty if there is none, or it is another's."""
        with contextlib.suppress(CheckpointError):
            config = read_json(self.folder / CONFIG)
            if isinstance(config, dict) and not config.keys().isdisjoint(("model_type", "quantization_config")):
                return config
        return {}


def open_checkpoint(checkpoint: Checkpoint, adapters: Sequence[str] = ()) -> OpenedCheckpoint:
    """`adapters` are the PEFT adapters that the model runs, which decide between a step's forms."""
    step = find_one(checkpoint.path)
    found = _best_form(step.forms or [step], adapters)
    path = step.handle if step.forms or not step.label.exists() else step.label
    others = tuple(form.paths[0] for form in step.forms if form is not found)
    with parsing(path):
        contents = found.read()
    if checkpoint.allow_pickle and found.layout is single.read and _needs_pickle(contents):
        contents = single.unpickle(found.handle)
    values = contents.tensors.values()
    if any(isinstance(value, Sharded) for value in values):
        raise CheckpointError(f"{path} holds one rank's shards, in a layout that does not join them. Give one save.")
    claimed = sum(value.nbytes for value in set(values) if not isinstance(value, InMemory))
    check_claim(path, claimed, sum(File.at(file).size for file in set(contents.files)))
    if any(sum(part.count(".") + 1 for part in key) > _MAX_NAME_PARTS for key in contents.tensors):
        raise damaged(path, f"it claims a name of more than {_MAX_NAME_PARTS} parts")
    entries = entries_of(contents.tensors)
    if not entries:
        only = f", only {some(contents.skipped)}" if contents.skipped else ""
        raise CheckpointError(f"{path} holds no model weights{only}. Give the file or folder that has the model's.")
    if not entries[0].parts and not isinstance(entries[0].tensor, Unreadable):
        raise CheckpointError(f"{path} holds a lone tensor, not a state dict. Give a model's checkpoint.")
    if others:
        names = some(file.relative_to(path) for file in others)
        contents = replace(contents, notes=(*contents.notes, f"The step is also saved as {names}, which was not read."))
    if checkpoint.key is None:
        return OpenedCheckpoint(path, contents, None, entries, others)
    return OpenedCheckpoint(path, contents, *select(entries, checkpoint.key, str(path)), others)


def _best_form(forms: Sequence[FoundCheckpoint], adapters: Sequence[str]) -> FoundCheckpoint:
    """A model with adapters takes its whole state dict if that is there, and else the adapter that it runs."""
    saved = [form for form in forms if is_adapter_file(form.paths[0])]
    if not adapters or not saved:
        return forms[0]
    for form in forms:
        with contextlib.suppress(CheckpointError), parsing(form.handle):
            if form not in saved and any("base_layer.weight" in ".".join(key) for key in form.read().tensors):
                return form
    return next((form for form in saved if form.paths[0].parent.name in adapters), saved[0])


def _needs_pickle(contents: Contents) -> bool:
    values = contents.tensors.values()
    if not values:
        return "safetensors" not in contents.layout
    return any(isinstance(value, Unreadable) and value.needs_pickle for value in values)
