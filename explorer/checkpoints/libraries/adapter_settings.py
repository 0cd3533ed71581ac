"""Whether an adapter was trained with the model's settings and base. Others may fit every shape, and be wrong."""

import copy
import dataclasses
import filecmp
import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from explorer.base.errors import CheckpointError
from explorer.base.wording import some
from explorer.checkpoints.files import damaged
from explorer.checkpoints.finding.saved_models import ADAPTER_CONFIG

_WITHOUT_EFFECT = re.compile(
    r"auto_mapping|peft_version|inference_mode|task_type|base_model_name_or_path|revision|runtime_config|fan_in_fan_out"
    r"|.*dropout.*|init_.*|.*_init(_text)?|megatron_.*|(eva|loftq|corda|lora_ga)_config|tokenizer_.*"
)
_SHOWN_BY_NAMES = re.compile(r"(target|exclude|feedforward)_modules|target_parameters|modules_to_save|layers_.*")
"""These can be written in many ways, and which tensors an adapter has shows all that they mean."""
_CHANGES_THE_BASE = re.compile(r"pissa.*|olora|corda|loftq|lora_ga|astra.*", re.IGNORECASE)
"""Ways to start a LoRA that take its first value out of the base model's weights."""


def check_settings(model: Any, adapter: str, saved: object, folder: Path) -> None:
    """`saved` is what the folder's adapter_config.json holds."""
    if not isinstance(saved, Mapping):
        raise damaged(folder / ADAPTER_CONFIG, "it holds no settings")
    config = model.peft_config[adapter]
    own = as_json(config.to_dict())
    # What an older release did not write, it ran at the default.
    defaults = {f.name: f.default for f in dataclasses.fields(config) if isinstance(f.default, int | float | str)}
    theirs = _converted(model, config, as_json(defaults) | dict(saved))
    names = [name for name in theirs if not _WITHOUT_EFFECT.fullmatch(name) and not _SHOWN_BY_NAMES.fullmatch(name)]
    if any(_CHANGES_THE_BASE.fullmatch(str(settings.get("init_lora_weights"))) for settings in (own, theirs)):
        names.append("init_lora_weights")
    if theirs.get("peft_type") != own["peft_type"]:
        names = ["peft_type"]
    differing = [
        f"{name}={theirs.get(name)!r} (the model has {own[name]!r})"
        for name in names
        if name in own and (theirs.get(name) or None) != (own[name] or None)
    ]
    if differing:
        raise CheckpointError(
            f"The adapter in {folder} was trained with {some(differing)}. The model is unchanged. "
            f"Build it from the adapter's own config: peft.PeftModel.from_pretrained(base_model, {str(folder)!r})."
        )


def check_base(model: Any, settings: Mapping[str, Any], where: str) -> list[str]:
    """An adapter fits any base of the right shapes. All that it records of its own is the name. Returns warnings."""
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    trained_on, own = settings.get("base_model_name_or_path"), getattr(base, "name_or_path", None)
    if not trained_on or own is None:
        return []
    if _same_model(str(trained_on), str(own)):
        # A model built from a downloaded config has the name too. transformers 5 marks those that it has loaded.
        if "transformers.core_model_loading" in sys.modules and not hasattr(base, "_weight_conversions"):
            return [f"{where} holds only an adapter, and from_pretrained did not load the base. It may be random."]
        return []
    owner = "model" if base is model else "model.get_base_model()"
    raise CheckpointError(
        f"The adapter in {where} was trained on {trained_on!r}, but the model's base "
        f"{f'is {own!r}' if own else 'was not made by from_pretrained'}. Build it on that base. If it has those very "
        f"weights, say so with {owner}.name_or_path = {trained_on!r}."
    )


def _same_model(one: str, other: str) -> bool:
    """One model may be named with or without its owner, or by a folder, in the hub's cache or elsewhere."""
    folders = [Path(name) for name in (one, other) if name and len(name) < 256 and Path(name).is_dir()]
    if len(folders) == 2:
        if folders[0].samefile(folders[1]):
            return True
        files = [path.name for pattern in ("*.safetensors", "*model*.bin") for path in folders[0].glob(pattern)]
        return bool(files) and filecmp.cmpfiles(folders[0], folders[1], files, shallow=False)[0] == files
    names = [re.sub(r".*models--(?:(.+?)--)?([^/\\]+).snapshots.*", r"\1/\2", name) for name in (one, other)]
    first, second = ([part for part in re.split(r"[/\\]", name) if part] for name in names)
    on_hub = not folders and len(first) == len(second) == 2
    return first == second if on_hub else first[-1:] == second[-1:]


def _converted(model: Any, config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """PEFT rewrites a config for experts that transformers has since fused. The model's has been through that."""
    if not getattr(config, "target_parameters", None) or settings.get("target_parameters"):
        return settings
    try:
        from peft.utils.transformers_weight_conversion import convert_peft_config_for_transformers
    except ImportError:
        return settings
    rewritten = copy.copy(config)
    vars(rewritten).update(copy.deepcopy({name: value for name, value in settings.items() if name in vars(config)}))
    rewritten.peft_type, rewritten.runtime_config = config.peft_type, config.runtime_config
    convert_peft_config_for_transformers(rewritten, model=model, conversions=None)
    return settings | {name: getattr(rewritten, name) for name in ("rank_pattern", "alpha_pattern")}


def as_json(settings: Any) -> Any:
    """As a config file would give them back."""
    return json.loads(json.dumps(settings, default=lambda value: list(value) if isinstance(value, set) else str(value)))
