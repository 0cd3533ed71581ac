"""A PEFT adapter holds only its own tensors, without the adapter's name. PEFT's own code says where they go."""

import contextlib
import copy
import functools
import re
import sys
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from explorer.base.errors import CheckpointError
from explorer.base.wording import some
from explorer.checkpoints.entries import Entry, Parts, parts_of, place_under, state_dict_of
from explorer.checkpoints.files import Reader, read_json
from explorer.checkpoints.finding.saved_models import ADAPTER_CONFIG, is_adapter_file
from explorer.checkpoints.libraries.adapter_settings import check_base, check_settings
from explorer.checkpoints.matching import unwrapped
from explorer.checkpoints.opening import OpenedCheckpoint
from explorer.checkpoints.translation import Translation
from explorer.checkpoints.trial import on_trial, restoring_attributes
from explorer.checkpoints.values import InMemory
from explorer.modules.wrappers import outermost

_SAVED_COPY = re.compile(r"(^|\.)modules_to_save\.[^.]+")
_WRAPPED_LAYER = re.compile(r"\.(base_layer|original_module)(?=\.)")


def active_adapters(model: nn.Module) -> list[str]:
    return [name for _, inner in _adapted_models(model) for name in _active(inner)]


def has_merged_adapter(model: nn.Module) -> bool:
    return "peft" in sys.modules and any(layer.merged for layer in _layers(model))


def translate_adapter(entries: Sequence[Entry], model: nn.Module, opened: OpenedCheckpoint) -> Translation | None:
    """The entries under the model's names, if they are an adapter's. Refuses one that the model was not built for."""
    adapted = _adapted_models(model)
    from_peft = is_adapter_file(opened.contents.files[0])
    lora = [entry for entry in entries if any(part.startswith("lora_") for part in entry.parts)]
    if not from_peft and not lora:
        return None
    if not adapted:
        if not from_peft and not any("base_model" in entry.parts for entry in lora):
            return None
        raise _no_adapter_in_model(opened)
    settings, inner = read_json(opened.folder / ADAPTER_CONFIG), adapted[0][1]
    if not from_peft and 2 * _base_weights([entry.name for entry in entries]) >= _base_weights(inner.state_dict()):
        # It is the whole model, adapter and all.
        if settings is not None and len(adapted) == 1 and len(inner.peft_config) == 1:
            check_settings(inner, next(iter(inner.peft_config)), settings, opened.folder)
        return None
    return _translation(entries, _saved_root(lora or entries, opened), adapted, settings, opened)


def _translation(
    entries: Sequence[Entry], root: Parts, adapted: list[tuple[str, Any]], settings: Any, opened: OpenedCheckpoint
) -> Translation:
    where = str(opened.path)
    if len(adapted) > 1:
        adapted = [(name, inner) for name, inner in adapted if root and parts_of(name)[-1:] == root[-1:]] or adapted
    path, inner = parts_of(adapted[0][0]), adapted[0][1]
    saved = {".".join(unwrapped(e.parts[len(root) :])): e for e in entries if e.parts[: len(root)] == root}
    state = inner.state_dict(keep_vars=True)
    if len(adapted) > 1:
        places = some(name for name, _ in adapted)
        raise CheckpointError(f"{where} holds one adapter, and the model has them in {places}. Load it into one.")

    adapter = _choose_adapter(inner, opened)
    cautions = []
    if settings is None:
        cautions.append(f"{where} has no {ADAPTER_CONFIG}, so nothing shows that its alpha and base are the model's.")
    else:
        check_settings(inner, adapter, settings, opened.folder)
        cautions += check_base(inner, settings, where)
    placed = _place(inner, adapter, saved, settings, where)
    needed = {name for active in _active(inner) for name in _names_of(inner, active)}
    # With bias="all", PEFT saves some biases again under a name that it then finds no place for.
    placed = {name: entry for name, entry in placed.items() if name in state or name not in needed}
    held = {id(state[name]) for name in (*needed, *placed) if name in state}
    unsaved = [name for name, value in state.items() if id(value) not in held and _is_trained(name, value)]
    if unsaved:
        cautions.append(f"{where} lacks {some(unsaved)}, which the model trains. They keep the values they had.")
    prefix = place_under(root, path) if set(root[-1:]) & set(path) else (*root, *path)
    return Translation(
        [entry for entry in entries if entry.parts[: len(root)] != root]
        + [entry.moved((*prefix, *parts_of(name))) for name, entry in placed.items()],
        optional=frozenset(".".join((*path, name)) for name in state if name not in needed),
        notes=(f"Loaded as the adapter {adapter!r}. The base model keeps its own weights.",),
        warnings=tuple(cautions),
    )


def names_without_adapters(names: Mapping[str, str]) -> dict[str, str]:
    """The same mapping, from the names that the layers had before PEFT wrapped them."""
    return {_WRAPPED_LAYER.sub("", f".{name}")[1:]: value for name, value in names.items()}


def fresh_adapter_names(model: nn.Module, saved: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """For a base model's weights under an untrained LoRA: the names to leave, and PEFT's copies with their originals.

    A trained adapter would change what those weights compute, so then its names count as missing.
    """
    state = model.state_dict() if "peft" in sys.modules else {}
    lora = [name for name in state if ".lora_" in name]
    factors = [state[name] for name in lora if re.search(r"\.lora_(B|embedding_A|magnitude_vector)\.", name)]
    if not factors or any(name in saved for name in lora) or any(one.is_meta or one.any() for one in factors):
        return [], {}
    originals = {name: _SAVED_COPY.sub(r"\1original_module", name) for name in state if _SAVED_COPY.search(name)}
    return lora, {name: original for name, original in originals.items() if original in saved}


def _adapted_models(model: nn.Module) -> list[tuple[str, Any]]:
    """PeftModels, and models that were given adapters in place. Not wrappers that only pass attributes on."""
    if "peft" not in sys.modules:
        return []
    return outermost(model, lambda module: "peft_config" in vars(module) or hasattr(type(module), "peft_config"))


def _layers(model: nn.Module) -> list[Any]:
    from peft.tuners.tuners_utils import BaseTunerLayer

    return [module for module in model.modules() if isinstance(module, BaseTunerLayer)]


def _active(model: Any) -> list[str]:
    in_layers = [name for layer in _layers(model) for name in layer.active_adapters]
    return list(dict.fromkeys(in_layers or getattr(model, "active_adapters", [])))


def _saved_root(entries: Sequence[Entry], opened: OpenedCheckpoint) -> Parts:
    """The prefix before the names that PEFT gave."""
    root, named = state_dict_of(entries, opened.root, str(opened.path))
    parts = next(iter(named.values())).parts
    return parts[: parts.index("base_model", len(root))] if "base_model" in parts[len(root) :] else root


def _base_weights(names: Collection[str]) -> int:
    return sum(name.endswith("weight") and "lora_" not in name and "modules_to_save" not in name for name in names)


def _is_trained(name: str, value: Any) -> bool:
    return getattr(value, "requires_grad", False) and not re.search(r"lora_|modules_to_save|original_module", name)


def _no_adapter_in_model(opened: OpenedCheckpoint) -> CheckpointError:
    if (opened.folder / ADAPTER_CONFIG).is_file():
        call = f"peft.PeftModel.from_pretrained(model, {str(opened.folder)!r})"
    else:
        call = "peft.get_peft_model(model, config), with the config that it was trained with"
    return CheckpointError(
        f"{opened.path} holds a PEFT adapter, and the model has none to load it into. Load the base model's weights, "
        f"then wrap it: model = {call}. That model takes any step of the run."
    )


def _choose_adapter(model: Any, opened: OpenedCheckpoint) -> str:
    """The one that the model runs, since rows would show nothing of any other."""
    active = _active(model)
    saved_as = opened.folder.name if opened.folder.name in model.peft_config else "default"
    if saved_as not in active and (saved_as in model.peft_config or len(active) != 1):
        name = repr(saved_as) if saved_as in model.peft_config else "name"
        raise CheckpointError(
            f"{opened.path} holds the adapter {saved_as!r}, but the model runs {some(map(repr, active)) or 'none'}. "
            f"Call model.set_adapter({name}) first, or give the folder of the adapter that it runs."
        )
    if has_merged_adapter(model):
        raise CheckpointError(
            f"The model's adapter is merged into its weights, so {opened.path} would change nothing. "
            "Call model.unmerge_adapter() first."
        )
    if any(layer.disable_adapters for layer in _layers(model)):
        raise CheckpointError(f"The model's adapters are disabled, so {opened.path} would change nothing. Enable them.")
    return saved_as if saved_as in active else active[0]


def _place(
    model: Any, adapter: str, saved: Mapping[str, Entry], settings: Mapping[str, Any] | None, where: str
) -> dict[str, Entry]:
    with Reader() as reader:
        values = {name: entry.tensor.read(reader) for name, entry in saved.items()}
    state = model.state_dict(keep_vars=True)
    if all(name in state for name in saved):  # Picked out of a state dict, as DeepSpeed does.
        return dict(saved)
    try:
        placed = _intercept_load(model, adapter, values, settings)
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"PEFT failed on it with {error!r}"
        raise CheckpointError(
            f"The adapter in {where} does not fit the model, which is unchanged: {cause}. "
            "Build the model with peft.PeftModel.from_pretrained(base_model, path)."
        ) from error
    entries = {id(values[name]): entry for name, entry in saved.items()}
    if len(placed) < len(saved) and all(id(value) in entries for value in placed.values()):
        raise CheckpointError(
            f"PEFT keeps part of the adapter in {where} outside the model's state dict, so only PEFT can load it. "
            "Use peft.PeftModel.from_pretrained(base_model, path) as the model, without a checkpoint."
        )
    first = next(iter(saved.values()))
    return {
        name: entries.get(id(value)) or Entry(parts_of(name), first.depth, InMemory.of(value))
        for name, value in placed.items()
    }


def _names_of(model: Any, adapter: str) -> set[str]:
    """The model's names for all that a save of this adapter holds."""
    from peft import get_peft_model_state_dict

    with warnings.catch_warnings(), _guarding_prompts(model):
        warnings.simplefilter("ignore")
        # Left to decide about embeddings, PEFT would ask the hub for the base model's config.
        own = get_peft_model_state_dict(model, adapter_name=adapter, save_embedding_layers=False)
        names = set(_intercept_load(model, adapter, own, None))
    return names | {name for name in model.state_dict() if name.startswith(f"prompt_encoder.{adapter}.")}


def _guarding_prompts(model: nn.Module) -> contextlib.AbstractContextManager[None]:
    """Some prompt encoders write to their own weights when they are saved or loaded."""
    encoder = model._modules.get("prompt_encoder")
    return contextlib.nullcontext() if encoder is None else on_trial(encoder)


def _intercept_load(
    model: Any, adapter: str, values: Mapping[str, torch.Tensor], settings: Mapping[str, Any] | None
) -> dict[str, torch.Tensor]:
    """What PEFT would hand to `load_state_dict`, which for this call only takes note."""
    from peft import set_peft_model_state_dict

    handed: dict[str, torch.Tensor] = {}

    def record(prefix: str, state: Mapping[str, torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        if prefix:  # A prompt encoder is handed its part of the model's state again.
            for name in [name for name, value in handed.items() if any(value is own for own in state.values())]:
                del handed[name]
        handed.update({f"{prefix}.{name}".lstrip("."): value for name, value in state.items()})
        return nn.modules.module._IncompatibleKeys([], [])

    with restoring_attributes(model), _guarding_prompts(model):
        config = model.peft_config[adapter] = copy.deepcopy(model.peft_config[adapter])
        if settings is not None and hasattr(config, "peft_version"):  # PEFT corrects what older releases saved.
            config.peft_version = settings.get("peft_version") or "0"
        for name, module in model.named_modules():
            vars(module)["load_state_dict"] = functools.partial(record, name)
        set_peft_model_state_dict(model, dict(values), adapter_name=adapter)
    return handed
