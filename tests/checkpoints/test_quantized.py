"""Quantized weights are scaled or refused."""

import json

import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import save_file
from torch import nn

from explorer import Session, load_checkpoint, read_checkpoint
from tests.checkpoints.models import assert_refused

FP8 = torch.float8_e4m3fn


def network():
    return nn.Sequential(nn.Linear(64, 48, bias=False))


def quantize(weight, rows, columns):
    """The fp8 values, a scale for each block, and the weight that they stand for."""
    values, restored = torch.empty_like(weight), torch.empty_like(weight)
    scales = torch.empty(-(-48 // rows), -(-64 // columns))
    for i, j in torch.ones_like(scales).nonzero().tolist():
        block = slice(i * rows, (i + 1) * rows), slice(j * columns, (j + 1) * columns)
        scales[i, j] = weight[block].abs().max() / 448
        values[block] = (weight[block] / scales[i, j]).to(FP8).float()
        restored[block] = values[block] * scales[i, j]
    return values.to(FP8), scales, restored


@pytest.mark.parametrize(
    ("block", "name", "shape"),
    [
        ((48, 64), "weight_scale", ()),
        ((48, 64), "scale_weight", (1,)),
        ((1, 64), "weight_scale", (48,)),
        ((1, 64), "weight_scale", (48, 1)),
        ((16, 32), "weight_scale_inv", (3, 2)),
    ],
)
def test_fp8_weights_are_multiplied_by_their_scales(tmp_path, block, name, shape):
    values, scales, restored = quantize(torch.randn(48, 64), *block)
    state = {"0.weight": values, f"0.{name}": scales.reshape(shape), "0.input_scale": torch.ones(())}
    save_file(state, tmp_path / "model.safetensors")
    load_checkpoint(model := network(), tmp_path)
    assert torch.equal(model[0].weight, restored)
    assert read_checkpoint(tmp_path)["0.weight"].dtype == FP8


def test_a_short_last_block_needs_the_block_size_from_the_config(tmp_path):
    values, scales, restored = quantize(torch.randn(48, 64), 32, 32)
    save_file({"0.weight": values, "0.weight_scale_inv": scales}, tmp_path / "model.safetensors")
    assert_refused(tmp_path, "not clear how", model=network(), strict=False)
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": {"weight_block_size": [32, 32]}}))
    session = Session(network(), x := torch.randn(10, 64), checkpoint=tmp_path)
    assert_allclose(session.activations("(output)"), x @ restored.T, atol=1e-4)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("dtype", "beside"),
    [
        (FP8, ["weight_amax"]),
        (FP8, ["scale"]),
        (FP8, ["weight_scale", "weight_zero_point"]),
        (torch.int8, ["weight_scale"]),
    ],
)
def test_what_cannot_be_scaled_is_refused_even_without_strict(tmp_path, dtype, beside, strict):
    state = {"0.weight": torch.ones(2, 2).to(dtype), "0.bias": torch.ones(2)}
    save_file(state | {f"0.{name}": torch.ones(()) for name in beside}, tmp_path / "model.safetensors")
    assert_refused(tmp_path, "0.weight", "is quantized", model=nn.Sequential(nn.Linear(2, 2)), strict=strict)


def test_weights_that_were_only_rounded_to_fp8_load_with_a_warning(tmp_path):
    save_file({"0.weight": (values := torch.randn(48, 64).to(FP8))}, tmp_path / "model.safetensors")
    with pytest.warns(UserWarning, match="1 fp8 weight and no scales"):
        load_checkpoint(model := network(), tmp_path)
    assert torch.equal(model[0].weight, values.float())


def test_packed_weights_are_refused_even_without_strict(tmp_path):
    state = {"0.qweight": torch.ones(1, 2, dtype=torch.int32), "0.bias": torch.ones(2)}
    save_file(state, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": {"quant_method": "gptq"}}))
    assert_refused(tmp_path, "quantized with gptq", model=nn.Sequential(nn.Linear(2, 2)), strict=False)


def test_a_model_that_is_itself_fp8_takes_values_and_scales_as_they_are(tmp_path):
    values, scales, _ = quantize(torch.randn(48, 64), 48, 64)
    save_file({"0.weight": values, "0.weight_scale": scales}, tmp_path / "model.safetensors")
    (model := network().to(FP8))[0].register_buffer("weight_scale", torch.ones(1, 1))
    load_checkpoint(model, tmp_path)
    assert torch.equal(model[0].weight.float(), values.float())
    assert torch.equal(model[0].weight_scale, scales)
