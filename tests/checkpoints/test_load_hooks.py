"""Files that only the model's own loading code understands, against `load_state_dict`."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from explorer import load_checkpoint, read_checkpoint
from tests.checkpoints.models import Holder, assert_refused, assert_same, save


class Versioned(nn.Linear):
    """Version 1 kept its weight transposed."""

    _version = 2

    def __init__(self):
        super().__init__(3, 3)
        self.versions_seen = []

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        self.versions_seen.append(metadata.get("version"))
        if metadata.get("version", 1) > 2:
            raise ValueError("saved by a later release")
        if metadata.get("version", 1) < 2:
            state[f"{prefix}weight"] = state[f"{prefix}weight"].T
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def network():
    return nn.Sequential(nn.Linear(3, 3), Versioned(), nn.Linear(3, 2))


def saved_by(version, prefix=""):
    state = network().state_dict(prefix=prefix)
    state._metadata[f"{prefix}1"]["version"] = version
    return state


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_the_saved_version_reaches_the_module(tmp_path, version, device):
    state = saved_by(version, "model.")
    (expected := Holder(model=network())).load_state_dict(state)
    path, model = save(tmp_path / "last.ckpt", {"state_dict": state}), network().to(device)
    assert_same(read_checkpoint(path, model=model), expected.model.state_dict())
    load_checkpoint(model, path)
    assert_same(model, expected.model.state_dict())
    assert model[1].versions_seen == [version]


def test_a_format_without_versions_is_taken_for_current_with_a_warning(tmp_path):
    save_file(state := saved_by(2), tmp_path / "model.safetensors")
    with pytest.warns(UserWarning, match="which version of Versioned"):
        load_checkpoint(model := network(), tmp_path)
    assert_same(model, state)


def test_a_refusal_leaves_weights_and_attributes_untouched(tmp_path):
    model = network()
    weight, loss = model[1].weight, model(torch.rand(2, 3)).sum()
    assert_refused(save(tmp_path / "new.pt", saved_by(3)), "saved by a later release", model=model, strict=False)
    del (state := saved_by(1))["2.bias"]
    assert_refused(save(tmp_path / "short.pt", state), "2.bias", model=model)
    assert (model[1].versions_seen, model[1].weight is weight) == ([], True)
    loss.backward()


def test_a_wrong_shape_in_such_a_module_is_named_or_skipped(tmp_path):
    (state := saved_by(2))["1.bias"] = torch.ones(4)
    assert_refused(path := save(tmp_path / "model.pt", state), "1.bias", "(4,)", model=(model := network()))
    assert list(load_checkpoint(model, path, strict=False).mismatched) == ["1.bias"]
    assert torch.equal(model[1].weight, state["1.weight"])


@pytest.mark.filterwarnings("ignore:.*weight_norm.*is deprecated")
@pytest.mark.parametrize("bias", [True, False])
def test_old_weight_norm_names_load(tmp_path, bias):
    old, new = (
        nn.Sequential(normalize(nn.Conv1d(2, 3, 2, bias=bias)))
        for normalize in (nn.utils.weight_norm, nn.utils.parametrizations.weight_norm)
    )
    report = load_checkpoint(new, save(tmp_path / "old.pt", {"state_dict": old.state_dict(prefix="model.")}))
    torch.testing.assert_close(new(x := torch.rand(4, 2, 5)), old(x))
    assert (report.unexpected, report.left) == ((), ())


def test_a_hook_that_renames_everything_is_not_mistaken_for_a_prefix(tmp_path):
    def upgrade(state, *rest):
        for name in [name for name in state if name.startswith("old.")]:
            state[name.replace("old.", "new.")] = 2 * state.pop(name)

    source, model = Holder(old=network()), Holder(new=network())
    model._register_load_state_dict_pre_hook(upgrade)
    state = source.state_dict()
    state._metadata["new.1"] = {"version": 2}
    load_checkpoint(model, save(tmp_path / "old.pt", state))
    assert_same(model.new, {name: 2 * value for name, value in source.old.state_dict().items()})


def test_a_module_may_resize_its_buffers(tmp_path):
    from torch.ao.quantization import PerChannelMinMaxObserver

    source, model = (nn.Sequential(nn.Linear(2, 3), PerChannelMinMaxObserver(ch_axis=1)) for _ in range(2))
    source(torch.rand(5, 2))
    load_checkpoint(model, save(tmp_path / "model.pt", source.state_dict()))
    assert_same(model, source.state_dict())


def test_a_weight_that_the_module_goes_without_is_not_reported_as_loaded(tmp_path):
    class Optional(nn.Linear):
        def _load_from_state_dict(self, state, prefix, metadata, strict, missing, *rest):
            super()._load_from_state_dict(state, prefix, metadata, strict, [], *rest)

    path = save(tmp_path / "model.pt", nn.Sequential(nn.Linear(2, 2)).state_dict())
    with pytest.warns(UserWarning, match=r"goes without 1\.weight, 1\.bias"):
        report = load_checkpoint(nn.Sequential(nn.Linear(2, 2), Optional(2, 2)), path)
    assert report.loaded == ("0.weight", "0.bias")
