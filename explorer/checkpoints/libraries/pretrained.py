"""Which saved tensors belong to a transformers model, and which it can do without, as `from_pretrained` sees it."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from explorer.base.errors import CheckpointError
from explorer.base.wording import some
from explorer.checkpoints.entries import Entry, Parts, parts_of, place_under, shared_prefixes
from explorer.checkpoints.libraries.adapter_settings import as_json
from explorer.checkpoints.libraries.adapters import fresh_adapter_names, names_without_adapters
from explorer.checkpoints.libraries.conversion import convert_saved
from explorer.checkpoints.matching import unwrapped
from explorer.checkpoints.opening import OpenedCheckpoint
from explorer.checkpoints.translation import Translation
from explorer.modules.wrappers import outermost

_SAVE_PRETRAINED = re.compile(r"(pytorch_)?model(\.\w+)?(-[0-9]+-of-[0-9]+)?\.(safetensors|bin)(\.index\.json)?")
_SHAPELESS_SETTINGS = re.compile(
    r"model_type|.*_heads?|.*_act|activation(_function)?|.*_eps(ilon)?|rope_.*|rotary_.*|sliding_window|is_decoder"
    r"|num_experts_per_tok|norm_topk_prob|position_embedding_type|scale_.*|do_.*norm.*"
)
"""Settings that change what a model computes, and may leave every shape as it is."""


@dataclass(frozen=True)
class _Reading:
    """The entries under `root`, by the names that they have in the transformers model at `path`."""

    path: Parts
    model: Any
    root: Parts
    placed: dict[str, Entry]
    unplaced: dict[str, Entry]
    fitting: int
    """How many of the model's tensors get one of the right shape."""


def translate_pretrained(entries: Sequence[Entry], model: nn.Module, opened: OpenedCheckpoint) -> Translation | None:
    """The entries as `from_pretrained` would see them, if the model is or holds a transformers model that they fit."""
    base_class = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    readings = [
        reading
        for name, inner in outermost(model, lambda module: isinstance(module, base_class))
        for reading in _readings(entries, parts_of(name), inner, opened)
    ]
    chosen: list[_Reading] = []
    for reading in sorted(readings, key=_preference):
        if reading.fitting and not any(_overlap(reading.root, other.root) for other in chosen):
            chosen.append(reading)
    if not chosen:
        return None
    translation = Translation([e for e in entries if not any(_overlap(one.root, e.parts) for one in chosen)])
    for reading in chosen:
        part = _translation(reading, opened)
        translation = translation.then(replace(part, entries=translation.entries + part.entries))
    return translation


def _preference(reading: _Reading) -> tuple[int, int, bool, int]:
    """Of two models that fit alike, such as a student and its teacher, each takes what was saved under its name."""
    is_elsewhere = bool(reading.path) and reading.root[-len(reading.path) :] != reading.path
    return -reading.fitting, len(reading.unplaced), is_elsewhere, len(reading.root)


def _overlap(one: Parts, other: Parts) -> bool:
    return all(a == b for a, b in zip(one, other, strict=False))


def _readings(entries: Sequence[Entry], path: Parts, model: Any, opened: OpenedCheckpoint) -> Iterator[_Reading]:
    """One for each prefix under which the model's weights might have been saved."""
    state = model.state_dict()
    names = {".".join(unwrapped(parts_of(name))): name for name in state} | {name: name for name in state}
    names = names_without_adapters(names) | names
    prefixes = shared_prefixes(entries)
    for root in dict.fromkeys([*prefixes, *((*prefix, *path) for prefix in prefixes)]):
        under = {
            ".".join(entry.parts[len(root) :]): entry
            for entry in entries
            if entry.parts[: len(root)] == root and entry.depth <= len(root) < len(entry.parts)
        }
        if not under:
            continue
        as_saved, converted = (
            _place(saved, names, state, path, model, root) for saved in (under, convert_saved(under, model, names))
        )
        yield _choose(as_saved, converted, opened)


def _place(
    saved: Mapping[str, Entry], names: Mapping[str, str], state: Mapping[str, Any], path: Parts, model: Any, root: Parts
) -> _Reading:
    """A base model's checkpoint loads into a model with a head, and the other way round."""
    placed, unplaced, prefix = {}, {}, f"{model.base_model_prefix}."
    for name, entry in saved.items():
        spellings = [names[one] for one in (name, name.removeprefix(prefix), prefix + name) if one in names]
        if spellings and spellings[0] not in placed and (name in names or spellings[0] not in saved):
            placed[spellings[0]] = entry
        else:
            unplaced[name] = entry
    fitting = sum(entry.tensor.shape == getattr(state[name], "shape", None) for name, entry in placed.items())
    return _Reading(path, model, root, placed, unplaced, fitting)


def _choose(as_saved: _Reading, converted: _Reading, opened: OpenedCheckpoint) -> _Reading:
    """A plain state dict must not be converted, and a few conversions change values but neither names nor shapes."""
    if as_saved.fitting != converted.fitting:
        return max(as_saved, converted, key=lambda reading: reading.fitting)
    if opened.config and _SAVE_PRETRAINED.fullmatch(opened.contents.files[0].name):
        return converted
    changed = [n for n, entry in as_saved.placed.items() if converted.placed.get(n, entry).tensor != entry.tensor]
    if changed and "safetensors" in opened.contents.layout and not as_saved.root:
        raise CheckpointError(
            f"{opened.path} fits the model both as a plain state dict and as a file from save_pretrained, which "
            f"stores {some(changed, 2)} differently. If save_pretrained wrote it, call it model.safetensors and put "
            "its config.json beside it. If not, use model.load_state_dict(explorer.read_checkpoint(path))."
        )
    return as_saved


def _translation(reading: _Reading, opened: OpenedCheckpoint) -> Translation:
    model, prefix = reading.model, place_under(reading.root, reading.path)
    spare = dict.fromkeys([*_ignored_names(reading), *_other_heads(reading, opened.config)])
    kept = dict(reading.placed)
    for name, entry in reading.unplaced.items():
        if name not in spare:
            kept[name if (moved := _with_models_prefix(name, reading)) in kept else moved] = entry
    fresh, copies = fresh_adapter_names(model, kept)
    kept |= {name: kept[original] for name, original in copies.items()}
    state = model.state_dict(keep_vars=True)
    patterns = [*(model._keys_to_ignore_on_load_missing or ()), *map(re.escape, model._keys_to_ignore_on_save or ())]
    filled = {id(state[name]) for name in reading.placed}
    absent = [name for name in state if id(state[name]) not in filled and _matches(name, patterns)]
    trainable = [name for name in absent if getattr(state[name], "requires_grad", False)]
    warnings = _differing_settings(model, opened)
    if trainable:
        warnings.append(f"{opened.path} lacks {some(trainable)}, as the model allows. They keep the values they had.")
    notes = [f"The model does not need {some(absent, 3)} from a checkpoint."] if absent and not trainable else []
    if fresh:
        notes.append("The checkpoint has no adapter. The model's own is untrained, and so changes nothing.")
    return Translation(
        [entry.moved((*prefix, *parts_of(name))) for name, entry in kept.items()],
        optional=frozenset(".".join((*reading.path, name)) for name in (*absent, *fresh)),
        left=tuple(reading.unplaced[name].name for name in spare),
        notes=tuple(notes),
        warnings=tuple(warnings),
    )


def _with_models_prefix(name: str, reading: _Reading) -> str:
    """Where a name that the model lacks would be, so that the load hooks of that module get to see it."""
    model, prefix = reading.model, f"{reading.model.base_model_prefix}."
    if model.base_model is model:
        return name.removeprefix(prefix)
    top = parts_of(name)[0]
    return prefix + name if not hasattr(model, top) and hasattr(model.base_model, top) else name


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(re.search(pattern, name) for pattern in patterns)


def _ignored_names(reading: _Reading) -> list[str]:
    """Saved names that the model says it ignores."""
    model = reading.model
    patterns = list(model._keys_to_ignore_on_load_unexpected or ())
    buffers = [name for name, _ in model.named_buffers()]
    for computed in ("rotary_emb.inv_freq", "position_ids"):  # Older releases saved them, in other places too.
        if any(name.endswith(computed) for name in buffers):
            patterns.append(rf"(^|\.){re.escape(computed)}$")
    prefix = f"{model.base_model_prefix}."
    spellings = {name: (name, name.removeprefix(prefix), prefix + name) for name in reading.unplaced}
    return [name for name, own in spellings.items() if any(_matches(one, patterns) for one in own)]


def _other_heads(reading: _Reading, config: Mapping[str, Any]) -> list[str]:
    """Saved names of another task's head, or of a pooler that the model was built without.

    `from_pretrained` passes over every name that it has no place for. But an extra layer or bias means another model.
    """
    model, prefix = reading.model, reading.model.base_model_prefix
    modules = dict(model.named_modules(remove_duplicate=False))
    saved_with_head = any(
        parts_of(entry.name)[len(reading.root) :][:1] == (prefix,) for entry in reading.placed.values()
    )
    same_family = config.get("model_type") == model.config.model_type
    other_task = same_family and config.get("architectures") not in (None, [type(model).__name__])

    def is_head(name: str) -> bool:
        parts = parts_of(name)
        if "lm_head" in parts[:-1]:
            return not any(module.endswith("lm_head") for module in modules)
        if parts[0] != prefix and (saved_with_head or (other_task and not hasattr(model, parts[0]))):
            has_owner = ".".join(parts[:-1]) in modules
            return "lora_" not in name and (not has_owner or (saved_with_head and model.base_model is model))
        inner, module = parts[parts[0] == prefix : -1], model.base_model
        for part in inner:  # The place for an optional part holds None.
            if (module := getattr(module, part, False)) is None or isinstance(module, nn.Identity):
                return part == "pooler" or (other_task and not any(map(str.isdigit, inner[: inner.index(part)])))
        return False

    heads = list(filter(is_head, reading.unplaced))
    return heads if config or 2 * len(heads) <= len(reading.placed) else []  # So many may be an EMA of the model.


def _differing_settings(model: Any, opened: OpenedCheckpoint) -> list[str]:
    own = model.config.to_dict()
    if own.get("model_type") != opened.config.get("model_type"):  # It describes something else, such as a wrapper.
        return []
    own = _old_rotary_settings(own.get("rope_parameters") or {}, opened.config.get("rope_scaling")) | own
    differing = [
        f"{name}={saved!r} (the model has {own[name]!r})"
        for name, saved in opened.config.items()
        if name in own and _SHAPELESS_SETTINGS.fullmatch(name) and saved != as_json(own[name])
    ]
    classes, own_classes = opened.config.get("id2label"), as_json(own.get("id2label") or {})
    # Predictions are named by the model's own list. Other names altogether, such as LABEL_0, mislead no one.
    if isinstance(classes, Mapping) and sorted(map(str, classes.values())) == sorted(map(str, own_classes.values())):
        moved = [number for number, name in classes.items() if name != own_classes.get(number)]
        differing += [f"id2label[{n}]={classes[n]!r} (the model has {own_classes.get(n)!r})" for n in moved[:1]]
    if not differing:
        return []
    return [
        f"The config.json of {opened.path} has {some(differing)}, so the model computes something else than it did "
        "in training. Build it with from_pretrained, or from that config."
    ]


def _old_rotary_settings(rope: Mapping[str, Any], saved_scaling: Any) -> dict[str, Any]:
    """The model's `rope_parameters` under the two names that transformers 4 saved them as."""
    if "rope_theta" not in rope:  # It has none, or some for each type of layer.
        return {}
    kind = rope.get("rope_type", "default")
    scaling = None if kind == "default" else {"rope_type": kind}
    if isinstance(saved_scaling, Mapping):
        scaling = {name: kind if name == "type" and name not in rope else rope.get(name) for name in saved_scaling}
    return {"rope_theta": rope["rope_theta"], "rope_scaling": scaling}
