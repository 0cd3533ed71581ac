"""Folders from `save_pretrained`, Trainer and sentence-transformers, whose files are one checkpoint between them."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from explorer.base.errors import CheckpointError
from explorer.base.training_order import numbers
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.files import inside, parsing, read_json
from explorer.checkpoints.finding.folder import FoundCheckpoint
from explorer.checkpoints.layouts import index_file

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
MODULE_LIST = "modules.json"

_STEP = re.compile(r"checkpoint-[0-9]+")
_ADAPTER = r"adapter_model\.(safetensors|bin)"
_SHARDS = r"pytorch_model_fsdp_0|pytorch_model|global_step[0-9]+"
_FORMS = (
    r"model\.safetensors",
    r"pytorch_model\.bin",
    _ADAPTER,
    rf"[^/]+/{_ADAPTER}",  # PEFT gives a folder to each adapter that is not called "default".
    r"pytorch_model_fsdp\.bin",
    _SHARDS,
)
"""The names under which one step may be saved. The first that is there is read."""


def is_adapter_file(path: Path) -> bool:
    return bool(re.fullmatch(_ADAPTER, path.name))


def model_folder(file: Path) -> Path:
    """Where the JSON files that describe a checkpoint would be, given one of its own files."""
    return file.parent.parent if re.fullmatch(_SHARDS, file.parent.name) else file.parent


def join_saved_model(folder: Path, found: list[FoundCheckpoint]) -> list[FoundCheckpoint]:
    """`found` are the checkpoints in and below `folder`. Those that make up the folder's own model become one."""
    forms = _forms(folder, found)
    modules = _sentence_transformer_modules(folder, found)
    members = {*forms, *modules.values()}
    if not members:
        return found
    others = [one for one in found if one not in members]
    if any(one not in forms for one in modules.values()):
        joined = [_with_modules(folder, modules, forms, form) for form in forms]
        forms = joined or [_with_modules(folder, modules, forms, None)]
    described = any((folder / name).is_file() for name in (CONFIG, ADAPTER_CONFIG, MODULE_LIST))
    if len(forms) == 1 and not described and not _is_step(folder):
        return found
    ends_a_run = any(one.label.parent == folder and _is_step(one.label) for one in others)
    handle = folder if described or len(forms) > 1 else forms[0].handle
    label = folder / "final" if ends_a_run else folder
    return [replace(forms[0], handle=handle, label=label, loose=False, forms=tuple(forms)), *others]


def _is_step(folder: Path) -> bool:
    """Trainer's folder for one step, or a copy of one under any name."""
    resumable = all((folder / name).is_file() for name in ("trainer_state.json", "latest"))
    return bool(_STEP.fullmatch(folder.absolute().name)) or (resumable and not any(folder.glob("checkpoint-*")))


def _forms(folder: Path, found: list[FoundCheckpoint]) -> list[FoundCheckpoint]:
    names = {
        one: (one.paths[0] if is_adapter_file(one.paths[0]) else one.label).relative_to(folder).as_posix()
        for one in found
    }
    found = sorted(found, key=_is_bare_index)
    forms = [one for pattern in _FORMS for one in found if re.fullmatch(pattern, names[one])]
    if _is_step(folder):
        return forms
    # Anywhere else, a subfolder may well hold another step.
    own = {f"global_step{number}" for number in numbers(folder.name)}
    return [one for one in forms if names[one] in own or not re.match("global_step|.*/", names[one])]


def _is_bare_index(found: FoundCheckpoint) -> bool:
    """Saving one file over a sharded save deletes the parts, and leaves their index."""
    return found.layout is index_file.read and not any(path.exists() for path in found.paths[1:])


def _sentence_transformer_modules(folder: Path, found: list[FoundCheckpoint]) -> dict[str, FoundCheckpoint]:
    """The modules that have weights, by their names in the model."""
    listing = folder / MODULE_LIST
    try:
        with parsing(listing):
            places = {
                str(module["name"]): inside(listing, module["path"] or ".") for module in read_json(listing) or ()
            }
    except CheckpointError:  # Some other library's file. If it is damaged, loading will miss the modules' weights.
        return {}
    own = _forms(folder, found)
    held = {
        name: own if place == folder else [one for one in found if one.label == place] for name, place in places.items()
    }
    return {name: forms[0] for name, forms in held.items() if forms}


def _with_modules(
    folder: Path, modules: Mapping[str, FoundCheckpoint], forms: list[FoundCheckpoint], form: FoundCheckpoint | None
) -> FoundCheckpoint:
    """One form of the weights in `folder` itself, with the modules in its subfolders."""
    if form is not None and not form.paths[0].name.startswith(("model", "pytorch_model.", "pytorch_model-", "adapter")):
        return form  # FSDP and DeepSpeed save all the modules together.
    parts = {name: form if form and one in forms else one for name, one in modules.items()}
    paths = tuple(path for part in parts.values() for path in part.paths)
    return FoundCheckpoint(paths, functools.partial(_read_modules, parts), folder, form.label if form else folder)


def _read_modules(modules: Mapping[str, FoundCheckpoint], paths: Sequence[Path]) -> Contents:
    parts = {name: one.read() for name, one in modules.items()}
    tensors = {(name, *key): tensor for name, part in parts.items() for key, tensor in part.tensors.items()}
    return Contents("sentence-transformers modules", tuple(paths), tensors)
