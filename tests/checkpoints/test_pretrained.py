"""Folders from save_pretrained, Trainer and sentence-transformers, against those libraries' own loads."""

import json
import shutil

import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file
from torch import nn

from explorer import ExplorerError, Session, load_checkpoint, read_checkpoint
from explorer.checkpoints import find_series
from tests.checkpoints.models import Holder, assert_refused, assert_same, needs_recent_torch, save
from tests.checkpoints.pretrained_models import PICTURES, assert_computes, bert, experts, hf, llama, output, vit


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")


@pytest.mark.parametrize("make", [vit, experts, lambda seed: llama(seed, tie_word_embeddings=True)])
@pytest.mark.parametrize("shard", ["1GB", "4KB"])
def test_a_saved_folder_loads_as_from_pretrained_does(tmp_path, make, shard):
    make(1).save_pretrained(tmp_path, max_shard_size=shard)
    model = make(2)
    expected = type(model).from_pretrained(tmp_path)
    assert_same(read_checkpoint(tmp_path, model=model), expected.state_dict())
    assert not load_checkpoint(model, tmp_path).missing
    assert_computes(model, expected)


@pytest.mark.parametrize("make", [vit, experts])
def test_a_plain_state_dict_is_not_converted(tmp_path, make):
    load_checkpoint(model := make(2), save(tmp_path / "model.pt", make(1).state_dict()))
    assert_same(model, make(1).state_dict())


def test_a_conversion_that_changes_only_values_follows_from_who_wrote_the_file(tmp_path, monkeypatch):
    core = pytest.importorskip("transformers.core_model_loading")
    from transformers import conversion_mapping

    conversion_mapping.get_checkpoint_conversion_mapping("llama")  # Fills the table.
    transposed = [core.WeightConverter("o_proj.weight", "o_proj.weight", [core.Transpose()])]
    monkeypatch.setitem(conversion_mapping._checkpoint_conversion_mapping_cache, "llama", transposed)
    llama(1).save_pretrained(tmp_path)
    for path in (tmp_path / "model.safetensors", save(tmp_path / "plain.pt", llama(1).state_dict())):
        load_checkpoint(model := llama(2), path)
        assert_computes(model, llama(1))
    (tmp_path / "config.json").unlink()
    assert_refused(tmp_path / "model.safetensors", "both as a plain state dict", model=llama(2))


def test_a_model_inside_a_wrapper_takes_a_folder_or_a_wrappers_file_with_old_names(tmp_path):
    vit(1).save_pretrained(tmp_path / "vit")
    load_checkpoint(wrapper := Holder(net=vit(2)), tmp_path / "vit")
    assert_computes(wrapper.net, vit(1))

    old = {f"net.{name}": value for name, value in load_file(tmp_path / "vit/model.safetensors").items()}
    path = save(tmp_path / "old.ckpt", {"state_dict": old | {"probe.weight": torch.ones(1, 2)}})
    load_checkpoint(wrapper := Holder(net=vit(2), probe=nn.Linear(2, 1, bias=False)), path)
    assert_computes(wrapper.net, vit(1))
    assert wrapper.probe.weight.tolist() == [[1, 1]]
    assert_refused(tmp_path / "vit", "student", "teacher", model=Holder(student=vit(), teacher=vit()))


@pytest.mark.parametrize("kind", ["BertModel", "BertForMaskedLM"])
def test_a_snapshot_with_old_names_and_other_heads_loads(tmp_path, kind):
    def age(state):
        names = {name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta") for name in state}
        return {names[name]: state[name] for name in state} | {"bert.embeddings.position_ids": torch.arange(512)[None]}

    bert(1, "BertForPreTraining").save_pretrained(tmp_path)
    rewrite(tmp_path, age)
    report = load_checkpoint(model := bert(2, kind), tmp_path)
    assert_computes(model, type(model).from_pretrained(tmp_path))
    assert "cls.seq_relationship.weight" in report.left


def test_a_second_set_of_weights_is_not_taken_for_a_head(tmp_path):
    first, second = (llama(seed, "LlamaModel") for seed in (1, 2))
    path = save(tmp_path / "both.pt", Holder(model=first, ema=second).state_dict())
    assert_refused(path, "ema", "key=", model=llama(3, "LlamaModel"))
    load_checkpoint(both := Holder(model=llama(3, "LlamaModel"), ema=llama(4, "LlamaModel")), path)
    assert_computes(both.model, first)
    assert_computes(both.ema, second)


def test_a_base_models_folder_leaves_only_the_head_missing(tmp_path):
    bert(1, "BertModel").save_pretrained(tmp_path)
    assert_refused(tmp_path, "classifier.weight", "strict=False", model=bert(2))
    report = load_checkpoint(model := bert(2), tmp_path, strict=False)
    assert report.missing == ("classifier.weight", "classifier.bias")
    assert_computes(model.bert, bert(1, "BertModel"))


def test_what_the_model_says_may_be_missing_or_extra_may_be(tmp_path):
    bert(1).save_pretrained(tmp_path)
    rewrite(tmp_path, lambda state: {name.replace("classifier.bias", "bert.unused"): state[name] for name in state})
    assert_refused(tmp_path, "classifier.bias", "bert.unused", model=(model := bert(2)))
    model._keys_to_ignore_on_load_missing, model._keys_to_ignore_on_load_unexpected = ["classifier.bias"], ["unused"]
    with pytest.warns(UserWarning, match="lacks classifier.bias"):
        load_checkpoint(model, tmp_path)
    assert_computes(model.bert, bert(1).bert)


def test_another_architecture_is_refused_and_skipping_much_is_not_advised(tmp_path):
    vit(1).save_pretrained(tmp_path / "vit")
    assert "strict" not in assert_refused(tmp_path / "vit", "Missing", model=vit(num_hidden_layers=4))
    assert_refused(tmp_path / "vit", "Unexpected", "layer.1", model=vit(num_hidden_layers=1))
    assert_refused(tmp_path / "vit", "Unexpected", "query.bias", model=vit(qkv_bias=False))
    experts(1).save_pretrained(tmp_path / "moe")
    rewrite(tmp_path / "moe", lambda state: {name: state[name] for name in state if "experts.7.w1" not in name})
    assert "strict" not in assert_refused(tmp_path / "moe", "experts", model=experts())


def test_a_setting_that_changes_no_shape_is_warned_of(tmp_path):
    vit(1).save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="num_attention_heads=2"):
        session = Session(vit(num_attention_heads=4), PICTURES, checkpoint=tmp_path)
    assert "num_attention_heads" in session.load_report.warnings[0]


@pytest.mark.parametrize(
    ("name", "value"), [("rope_theta", 5.0), ("rope_scaling", {"rope_type": "linear", "factor": 4.0})]
)
def test_rotary_settings_are_compared_as_transformers_4_saved_them_too(tmp_path, name, value):
    llama(1).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"rope_theta": 10000.0, "rope_scaling": None}
    config.pop("rope_parameters", None)
    (tmp_path / "config.json").write_text(json.dumps(config | {name: value}))
    built = hf.LlamaForCausalLM.from_pretrained(tmp_path)
    assert not load_checkpoint(built, tmp_path).warnings
    with pytest.warns(UserWarning, match=name):
        load_checkpoint(model := llama(), tmp_path)
    assert not torch.allclose(output(model), output(built))
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert not load_checkpoint(llama(), tmp_path).warnings
    with pytest.warns(UserWarning, match=name):
        load_checkpoint(built, tmp_path)


def test_the_same_classes_in_another_order_are_warned_of(tmp_path):
    bert(1, id2label={0: "bad", 1: "good"}).save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="id2label.*'bad'"):
        load_checkpoint(bert(id2label={0: "good", 1: "bad"}), tmp_path)
    for model in (bert(), bert(id2label={1: "good", 0: "bad"})):
        assert not load_checkpoint(model, tmp_path).warnings


def test_the_index_that_an_earlier_save_left_behind_is_passed_over(tmp_path):
    llama(1).save_pretrained(tmp_path, max_shard_size="4KB")
    llama(2).save_pretrained(tmp_path)
    load_checkpoint(model := llama(), tmp_path)
    assert_computes(model, llama(2))


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@needs_recent_torch
def test_each_step_of_a_run_is_one_checkpoint_and_the_final_model_is_last(tmp_path):
    import torch.distributed.checkpoint as dcp

    for step in (5, 10):
        vit(step).save_pretrained(tmp_path / f"checkpoint-{step}")
        save(tmp_path / f"checkpoint-{step}/pytorch_model_fsdp.bin", vit(step).state_dict())
    for step in (10, 15):
        dcp.save({"model": vit(step).state_dict()}, checkpoint_id=tmp_path / f"checkpoint-{step}/pytorch_model_fsdp_0")
    engine = {"module": vit(5).state_dict(), "buffer_names": [], "dp_world_size": 1}
    save(tmp_path / "checkpoint-5/global_step5/mp_rank_00_model_states.pt", engine)
    vit(20).save_pretrained(tmp_path)

    session = Session(vit(), PICTURES, checkpoint=tmp_path)
    assert list(session.checkpoints) == ["checkpoint-5", "checkpoint-10", "checkpoint-15", "final"]
    assert_allclose(session.activations("(output)"), output(vit(20)), atol=1e-5)
    for step, (_, checkpoint) in zip((5, 10, 15, 20), find_series(tmp_path), strict=True):
        load_checkpoint(model := vit(), checkpoint)
        assert_computes(model, vit(step))
    assert load_checkpoint(vit(), tmp_path).files == (tmp_path / "model.safetensors",)
    one_form = tmp_path / "checkpoint-5/pytorch_model_fsdp.bin"
    assert load_checkpoint(vit(), one_form).files == (one_form,)


def test_a_sentence_transformers_folder_fills_every_module(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer import modules

    def make(seed):
        bert(seed, "BertModel").save_pretrained(folder := tmp_path / f"bert{seed}")
        hf.BertTokenizer(
            {word: at for at, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a"])}
        ).save_pretrained(folder)
        parts = [modules.Transformer(str(folder)), modules.Pooling(16), modules.Dense(16, 4), modules.Dense(4, 4)]
        return library.SentenceTransformer(modules=parts, device="cpu")

    make(1).save(str(folder := tmp_path / "run/checkpoint-1"), create_model_card=False)
    assert [name for name, _ in find_series(folder.parent)] == ["checkpoint-1"]
    load_checkpoint(model := make(2), folder)
    assert_allclose(model.encode(["a a"]), library.SentenceTransformer(str(folder), device="cpu").encode(["a a"]), 1e-5)
    load_checkpoint(bare := bert(2, "BertModel"), folder)
    assert_computes(bare, bert(1, "BertModel"))
    shutil.rmtree(folder / json.loads((folder / "modules.json").read_text())[3]["path"])
    with pytest.raises(ExplorerError, match=r"Missing.*3\.linear\.weight"):
        load_checkpoint(model, folder)
