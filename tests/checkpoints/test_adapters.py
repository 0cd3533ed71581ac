"""PEFT adapters, against the model that saved them."""

import pytest
import torch
from numpy.testing import assert_allclose

from explorer import Session, load_checkpoint
from explorer.checkpoints import find_series
from tests.checkpoints.models import Holder, assert_refused, assert_same, save
from tests.checkpoints.pretrained_models import TEXT, assert_computes, bert, experts, llama, output, vit

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def adapted(seed=None, base=bert, name="default", config=None, **options):
    """With a seed, as if it had been trained."""
    defaults = {"r": 2, "task_type": "SEQ_CLS" if base is bert else None}
    model = peft.get_peft_model(base(), config or peft.LoraConfig(**defaults | options), adapter_name=name).eval()
    if seed is not None:
        torch.manual_seed(seed)
        for parameter in model.parameters():
            if parameter.requires_grad:
                torch.nn.init.normal_(parameter, std=0.5)
    return model


@pytest.mark.parametrize(
    "options",
    [
        {"bias": "all"},
        {"use_dora": True, "use_rslora": True, "rank_pattern": {"query": 4}},
        {"base": llama, "target_modules": ["embed_tokens", "q_proj"], "modules_to_save": ["lm_head"]},
        {"base": vit, "target_modules": "all-linear"},
        {"base": experts, "target_modules": ["q_proj", "w1", "w2", "w3"]},
        {"name": "sql"},
        {"base": llama, "config": peft.IA3Config()},
        {"base": llama, "config": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)},
    ],
)
def test_an_adapter_computes_what_it_did(tmp_path, options):
    (trained := adapted(1, **options)).save_pretrained(tmp_path)
    load_checkpoint(model := adapted(2, **options), tmp_path)
    assert_computes(model, trained)


def test_an_adapter_loads_under_another_name_in_a_wrapper_or_in_place(tmp_path):
    (trained := adapted(1, task_type=None)).save_pretrained(tmp_path)
    load_checkpoint(wrapper := Holder(net=adapted(name="mine", task_type=None)), tmp_path)
    assert_computes(wrapper.net, trained)
    load_checkpoint(injected := peft.inject_adapter_in_model(peft.LoraConfig(r=2), bert()), tmp_path)
    assert_computes(injected, trained)


def test_a_session_goes_through_the_steps_and_leaves_the_model_alone(tmp_path):
    for step in (5, 10):
        adapted(step).save_pretrained(tmp_path / f"checkpoint-{step}")
        save(tmp_path / f"checkpoint-{step}/pytorch_model_fsdp.bin", peft.get_peft_model_state_dict(adapted(step)))
    session = Session(model := adapted(), TEXT, checkpoint=tmp_path)
    assert list(session.checkpoints) == ["checkpoint-5", "checkpoint-10"]
    assert_allclose(session.activations("(output)"), output(adapted(10)), atol=1e-5)
    assert_allclose(session.at("checkpoint-5").activations("(output)"), output(adapted(5)), atol=1e-5)
    assert_same(model, adapted().state_dict())
    load_checkpoint(model, tmp_path / "checkpoint-5/pytorch_model_fsdp.bin")
    assert_computes(model, adapted(5))


def test_the_trained_part_of_a_state_dict_loads_with_a_warning(tmp_path):
    part = {f"net.{name}": value.data for name, value in adapted(1).named_parameters() if value.requires_grad}
    with pytest.warns(UserWarning, match="no adapter_config.json"):
        load_checkpoint(wrapper := Holder(net=adapted()), save(tmp_path / "last.ckpt", {"state_dict": part}))
    assert_computes(wrapper.net, adapted(1))


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "options", [{"lora_alpha": 32}, {"r": 4}, {"use_rslora": True}, {"use_dora": True}, {"init_lora_weights": "olora"}]
)
def test_other_settings_are_refused(tmp_path, options, strict):
    adapted(1, **options).save_pretrained(tmp_path)
    assert_refused(tmp_path, f"{next(iter(options))}=", "PeftModel.from_pretrained", model=adapted(), strict=strict)


def test_an_adapter_for_other_layers_is_refused(tmp_path):
    adapted(1, target_modules=["query"]).save_pretrained(tmp_path / "fewer")
    assert "strict" not in assert_refused(tmp_path / "fewer", "Missing", "value.lora_A", model=adapted())
    adapted(1, target_modules=["query", "key", "value"]).save_pretrained(tmp_path / "more")
    assert "strict" not in assert_refused(tmp_path / "more", "Unexpected", "key.lora_A", model=adapted())
    adapted(1, task_type=None).save_pretrained(tmp_path / "headless")
    assert_refused(tmp_path / "headless", "classifier", model=adapted())


def test_another_base_is_refused_and_a_copy_of_the_same_is_not(tmp_path):
    def on(name, seed=None):
        return adapted(seed, base=lambda: type(bert()).from_pretrained(tmp_path / name))

    for name, seed in (("base", 0), ("copy", 0), ("other/base", 1)):
        bert(seed).save_pretrained(tmp_path / name)
    on("base", 1).save_pretrained(tmp_path / "adapter")
    assert_refused(tmp_path / "adapter", "was trained on", "other", model=on("other/base"), strict=False)
    assert_refused(tmp_path / "adapter", "not made by from_pretrained", model=adapted(task_type=None))
    load_checkpoint(model := on("copy"), tmp_path / "adapter")
    assert_computes(model, on("base", 1))


@pytest.mark.parametrize("strict", [True, False])
def test_the_bare_base_model_is_told_what_to_do(tmp_path, strict):
    adapted(1, bias="all").save_pretrained(tmp_path)
    assert_refused(tmp_path, f"peft.PeftModel.from_pretrained(model, {str(tmp_path)!r})", model=bert(), strict=strict)


def test_an_adapter_that_would_not_show_is_refused(tmp_path):
    adapted(1).save_pretrained(tmp_path)
    (model := adapted(2)).merge_adapter()
    assert_refused(tmp_path, "unmerge_adapter", model=model)
    (model := adapted()).add_adapter("other", peft.LoraConfig(r=2))
    model.set_adapter("other")
    assert_refused(tmp_path, "set_adapter('default')", model=model)


def test_a_whole_state_dict_for_a_model_whose_adapter_is_merged_is_warned_of(tmp_path):
    path = save(tmp_path / "whole.pt", adapted(1).state_dict())
    (model := adapted(2)).merge_adapter()
    with pytest.warns(UserWarning, match="unmerge_adapter"):
        load_checkpoint(model, path)
    model.unmerge_adapter()
    assert not load_checkpoint(model, path).warnings
    assert_computes(model, adapted(1))


def test_of_a_steps_adapters_the_model_takes_the_one_that_it_runs(tmp_path):
    def both(seed):
        model = adapted(seed, task_type=None)
        model.add_adapter("other", peft.LoraConfig(r=4, init_lora_weights=False))
        model.set_adapter("other")
        return model

    (trained := both(1)).save_pretrained(tmp_path / "checkpoint-1")
    assert len(find_series(tmp_path)) == 1
    load_checkpoint(model := both(2), tmp_path)
    assert_computes(model, trained)


def test_an_adapter_beside_full_weights_is_one_checkpoint_for_either_model(tmp_path):
    adapted(1).save_pretrained(tmp_path)
    adapted(1).merge_and_unload().save_pretrained(tmp_path)
    ((_, checkpoint),) = find_series(tmp_path)
    load_checkpoint(model := adapted(), checkpoint)
    assert_computes(model, adapted(1))
    with pytest.warns(UserWarning, match="adapter, which was not applied"):
        load_checkpoint(bare := bert(3), checkpoint)
    assert_computes(bare, adapted(1))


def test_base_weights_go_under_an_untrained_adapter_only(tmp_path):
    vit(1).save_pretrained(tmp_path)
    options = {"base": vit, "target_modules": "all-linear", "modules_to_save": ["classifier"]}
    load_checkpoint(model := adapted(**options), tmp_path)
    assert_computes(model, vit(1))
    assert_refused(tmp_path, "Missing", "lora_A", model=adapted(2, **options))
