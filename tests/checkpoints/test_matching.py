"""Names, choices, dtypes and the state that a model is left in."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from explorer import Checkpoint, ExplorerError, load_checkpoint, read_checkpoint
from explorer.checkpoints.tensors import Stored
from tests.checkpoints.models import (
    Holder,
    Net,
    assert_loads,
    assert_refused,
    assert_same,
    needs_recent_torch,
    save,
    trained,
    weights,
)


@pytest.fixture
def file(tmp_path):
    return lambda content: save(tmp_path / "model.pt", content)


PARTS = st.lists(st.sampled_from(["model", "module", "_orig_mod", "net", "blocks", "0", "out"]), max_size=3)


@given(envelope=PARTS, saved=PARTS, wanted=PARTS)
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
def test_any_prefix_loads_into_any_other(tmp_path_factory, envelope, saved, wanted):
    content = weights(prefix="".join(f"{part}." for part in saved))
    for part in envelope:
        content = {part: content}
    model = inner = Net()
    for part in wanted:
        model = Holder(**{part: model})
    load_checkpoint(model, save(tmp_path_factory.getbasetemp() / "prefixed.pt", content))
    assert_same(inner, weights())


def test_wrappers_are_ignored_at_any_depth_on_either_side(file):
    wrapped = {
        name.replace(".mix", "._checkpoint_wrapped_module.mix").replace("stem.", "stem.module."): value
        for name, value in weights(prefix="_fsdp_wrapped_module.").items()
    }
    model = Net()
    model.out = nn.DataParallel(model.out)
    load_checkpoint(nn.DataParallel(model), file(wrapped))
    assert_same({name.replace(".module", ""): value for name, value in model.state_dict().items()}, weights())


def test_an_attribute_called_module_is_not_mistaken_for_a_wrapper(file):
    source, model = (Holder(module=nn.Linear(2, 2), weight=nn.Parameter(torch.rand(2, 2))) for _ in range(2))
    load_checkpoint(model, file(source.state_dict()))
    assert_same(model, source.state_dict())


def test_prefixes_are_whole_parts(file):
    assert_refused(file(weights(prefix="my")), "another model", "mystem.weight", "stem.weight")
    assert_refused(file(weights()), "out.weight", rename={"ou": "x", "out": "head"})


def test_a_backbone_loads_from_its_larger_module_and_the_rest_is_reported(file):
    path = file({"state_dict": weights(prefix="backbone.") | {"probe.weight": torch.ones(3)}, "epoch": 1})
    report = assert_loads(path)
    assert (report.key, report.left, report.renamed) == ("state_dict.backbone", ("state_dict.probe.weight",), {})
    assert all(word in repr(report) for word in ("24 tensors", "1 rank", "model.pt", "probe.weight"))


def test_a_bare_file_fills_only_its_part_of_a_larger_module(file):
    model = Holder(backbone=Net(), probe=nn.Linear(2, 2))
    assert_refused(file(weights()), "probe.weight", model=model)
    report = load_checkpoint(model, file(weights()), strict=False)
    assert_same(model.backbone, weights())
    assert report.missing == ("probe.weight", "probe.bias")
    assert report.renamed["out.bias"] == "backbone.out.bias"


@pytest.mark.parametrize(
    ("content", "first", "second"),
    [
        ({"model": weights(), "ema": weights(2)}, "model", "ema"),
        ({"model": weights(), "ema": weights(2, "module.") | {"n_averaged": torch.tensor(3)}}, "model", "ema"),
        ({"state_dict": weights(1, "student.") | weights(2, "teacher.net.")}, "student", "state_dict/teacher"),
        (weights() | weights(2, "ema."), "", "ema"),
        ([weights(), weights(2)], "0", "1"),
    ],
)
def test_two_sets_of_weights_that_fit_need_a_key(file, content, first, second):
    path = file(content)
    assert_refused(path, first, second.replace("/", "."), "key=")
    assert_loads(path, key=first, strict=bool(first))
    assert_loads(Checkpoint(path, key=second), weights(2))
    assert_refused(path, "key='nothing'", key="nothing")


def test_reading_does_not_choose_between_a_model_and_its_ema(file):
    path = file({"model": weights(), "ema": weights(2, "module.")})
    with pytest.raises(ExplorerError, match="'model', 'ema'"):
        read_checkpoint(path)
    assert_same(read_checkpoint(path, key="ema"), weights(2))


def test_a_module_that_holds_both_sets_needs_no_key(file):
    model = Holder(student=Net(), teacher=Net())
    load_checkpoint(model, file({"student": weights(), "teacher": weights(2)}))
    assert_same(model, weights(1, "student.") | weights(2, "teacher."))
    assert_refused(file(weights()), "student", "teacher", "rename=", model=model, strict=False)


def test_the_set_that_fits_is_taken_and_a_near_one_is_mentioned(file):
    report = assert_loads(file({"teacher": weights(2, classes=9), "student": weights()}))
    assert "'teacher'" in repr(report)


def test_rename_maps_prefixes_inside_the_envelope(file):
    trunk = {name: value for name, value in weights().items() if not name.startswith("out.")}
    head = {name: weights()[f"out.{name}"] for name in ("weight", "bias")}
    path = file({"classy": {"model": {"trunk": trunk, "heads": [head]}}})
    assert_refused(path, "out.weight", "rename=")
    report = assert_loads(path, rename={"trunk.": "", "heads.0.": "out."})
    assert report.renamed["classy.model.heads.0.bias"] == "out.bias"
    assert_same(read_checkpoint(path, rename={"trunk": "", "heads.0": "out"}), weights())


@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod."])
def test_rename_is_obeyed_even_when_the_old_names_would_fit(file, prefix):
    swap = {"blocks.0": "blocks.1", "blocks.1": "blocks.0"}
    expected = {swap.get(name[:8], name[:8]) + name[8:]: value for name, value in weights().items()}
    assert_loads(file({"state_dict": weights(prefix=prefix)}), expected, rename=swap)


def test_rename_takes_a_function_that_knows_only_the_state_dicts_names(file):
    table = {name.upper(): name for name in weights()} | {"JUNK": None}
    path = file({"net": {name.upper(): value for name, value in weights().items()} | {"JUNK": torch.ones(1)}})
    assert_loads(path, rename=table.__getitem__)
    assert_refused(path, "ZeroDivisionError", rename=lambda name: 1 / 0)
    assert_refused(path, "rename=", rename=lambda name: 3)
    assert_refused(path, "rename=", rename="net")


def test_rename_can_pick_one_set_and_cannot_merge_two(file):
    path = file(weights(1, "encoder_q.") | weights(2, "encoder_k."))
    assert_loads(path, rename={"encoder_q": ""})
    assert_refused(path, "encoder_q.stem.weight", "encoder_k.stem.weight", rename={"encoder_q": "", "encoder_k": ""})


def test_wrong_shapes_and_missing_or_extra_keys_are_named(file):
    assert_refused(file(weights(classes=9)), "out.weight", "(9, 7)", "(5, 7)", "strict=False")
    assert_refused(file(weights(depth=1)), "Missing", "blocks.1.mix.weight")
    assert_refused(file(weights(depth=3)), "Unexpected", "blocks.2.mix.weight")


def test_without_strict_what_fits_is_loaded_and_the_rest_reported(file):
    state = weights(classes=9) | {"extra.weight": torch.ones(1)}
    del state["gate.bias"]
    model = trained(2)
    report = load_checkpoint(model, file(state), strict=False)
    kept = ("out.weight", "out.bias", "gate.bias")
    assert_same(model, {name: (weights(2) if name in kept else state)[name] for name in weights()})
    assert (report.missing, list(report.mismatched), report.unexpected) == (kept[2:], list(kept[:2]), ("extra.weight",))


@pytest.mark.parametrize("strict", [True, False])
def test_names_that_agree_by_chance_load_nothing(file, strict):
    other = Holder(encoder=nn.Linear(7, 7), decoder=Holder(gate=nn.Linear(7, 1), a=nn.Linear(2, 2), b=nn.Linear(2, 2)))
    other.more = nn.Sequential(*(nn.Linear(7, 7) for _ in range(4)))
    assert_refused(file(other.state_dict()), strict=strict)
    assert_refused(file(Holder(head=nn.Linear(7, 5)).state_dict()), strict=strict)


def test_a_tied_weight_needs_one_name_and_refuses_two_values(file):
    state = weights()
    del state["left.weight"]
    assert assert_loads(file(state)).tied == ("left.weight",)
    assert_refused(file(state | {"left.weight": torch.zeros(7, 7)}), "left.weight", "right.weight", "tied")


def test_loading_keeps_the_models_dtypes_memory_and_flags(file):
    model = Net().to(torch.float64).to(memory_format=torch.channels_last)
    model.stem.requires_grad_(False)
    addresses = [value.data_ptr() for value in model.state_dict().values()]
    report = load_checkpoint(model, file(trained().bfloat16().state_dict()))
    assert_same(model, trained().bfloat16().double().state_dict())
    assert addresses == [value.data_ptr() for value in model.state_dict().values()]
    assert report.cast["out.bias"] == "bfloat16 to float64"
    assert (model.stem.weight.requires_grad, model.out.weight.requires_grad, model.training) == (False, True, True)


def test_quantized_integers_are_not_cast_into_weights(file):
    assert_refused(file(weights() | {"out.weight": torch.ones(5, 7, dtype=torch.int8)}), "out.weight", "int8")


def test_autograd_sees_that_the_weights_changed(file):
    model = Net()
    loss = model(torch.rand(2, 1, 4, 4)).sum()
    load_checkpoint(model, file(weights()))
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_a_meta_model_is_filled_and_runs(file):
    source = nn.LSTM(3, 4)
    with torch.device("meta"):
        model, tied = nn.LSTM(3, 4), Net()
        tied.stem.requires_grad_(False)
    load_checkpoint(tied, file(weights()))
    load_checkpoint(model, file(source.state_dict()))
    inputs = torch.rand(5, 3)
    assert torch.equal(model(inputs)[0], source(inputs)[0])
    assert_same(tied, weights())
    assert tied.left.weight is tied.right.weight
    assert (tied.stem.weight.requires_grad, tied.out.weight.requires_grad) == (False, True)


def test_a_meta_buffer_that_no_checkpoint_holds_is_refused(file):
    with torch.device("meta"):
        model = Net()
        model.register_buffer("table", torch.arange(3), persistent=False)
    with pytest.raises(ExplorerError, match="table"):
        load_checkpoint(model, file(weights()))
    assert all(parameter.is_meta for parameter in model.parameters())


def test_old_files_may_lack_batch_counts_and_hold_buffers_now_computed(file):
    state = {name: value for name, value in weights().items() if "num_batches" not in name}
    model = Net()
    model.register_buffer("table", torch.arange(3), persistent=False)
    load_checkpoint(model, file(state | {"table": torch.arange(3)}))
    assert_same({name: model.state_dict()[name] for name in state}, state)


def test_lazy_inference_and_expanded_tensors_are_filled(file):
    source = nn.Linear(3, 2)
    source.register_buffer("grid", torch.rand(2, 3))
    with torch.inference_mode():
        frozen = nn.Linear(3, 2)
    for model in (nn.LazyLinear(2), frozen):
        model.register_buffer("grid", torch.zeros(3).expand(2, 3))
        load_checkpoint(model, file(source.state_dict()))
        assert_same(model, source.state_dict())


class Stateful(nn.Linear):
    def __init__(self, state=None):
        super().__init__(2, 2)
        self.state, self.total = state, None
        self.register_load_state_dict_post_hook(lambda module, keys: setattr(module, "total", module.weight.sum()))

    def get_extra_state(self):
        return self.state

    def set_extra_state(self, state):
        if state == "poison":
            raise ValueError("unknown state")
        self.state = state


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("distributed", [False, True])
@needs_recent_torch
def test_extra_state_and_hooks_reach_the_module(file, tmp_path, distributed):
    import torch.distributed.checkpoint as dcp

    source, model = Stateful({"scale": torch.tensor([2.0]), "names": ["a", "b"]}), Stateful()
    path = tmp_path / "shards" if distributed else file(source.state_dict())
    if distributed:
        dcp.save({"model": source.state_dict()}, checkpoint_id=path)
    load_checkpoint(model, path)
    assert (model.state, model.total) == (source.state, source.weight.sum())


def test_extra_state_that_the_module_refuses_changes_nothing(file):
    model = Stateful("mine")
    before = model.weight.clone()
    with pytest.raises(ExplorerError, match="unknown state"):
        load_checkpoint(model, file(Stateful("poison").state_dict()))
    assert model.state == "mine"
    assert torch.equal(model.weight, before)


def test_ctrl_c_does_not_leave_half_a_model(file, monkeypatch):
    calls, fill = iter(range(1000)), Stored.fill

    def interrupted(*arguments):
        if next(calls) == 5:
            raise KeyboardInterrupt
        fill(*arguments)

    monkeypatch.setattr(Stored, "fill", interrupted)
    model = Net()
    with pytest.raises(KeyboardInterrupt):
        load_checkpoint(model, file(weights()))
    assert_same(model, weights())


def test_arguments_in_the_wrong_order_are_explained(file):
    with pytest.raises(ExplorerError, match="model comes first"):
        load_checkpoint(file(weights()), Net())
