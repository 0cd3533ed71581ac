"""Tiny transformers models, built from configs, and what they compute."""

import pytest
import torch

hf = pytest.importorskip("transformers")

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = {"input_ids": torch.randint(1, 50, (12, 7), generator=torch.Generator().manual_seed(0))}
PICTURES = {"pixel_values": torch.randn(12, 3, 16, 16, generator=torch.Generator().manual_seed(0))}


def build(kind, config, seed):
    """Every parameter is random, so that none is right by being at its initial zero or one."""
    torch.manual_seed(seed)
    model = kind(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


def bert(seed=0, kind="BertForSequenceClassification", **options):
    return build(getattr(hf, kind), hf.BertConfig(vocab_size=50, **SMALL | options), seed)


def llama(seed=0, kind="LlamaForCausalLM", **options):
    return build(getattr(hf, kind), hf.LlamaConfig(vocab_size=50, **SMALL | options), seed)


def experts(seed=0):
    """More than ten experts, whose names do not sort as their numbers do."""
    config = hf.MixtralConfig(vocab_size=50, num_local_experts=12, num_key_value_heads=2, **SMALL)
    return build(hf.MixtralForCausalLM, config, seed)


def vit(seed=0, **options):
    return build(hf.ViTForImageClassification, hf.ViTConfig(image_size=16, patch_size=4, **SMALL | options), seed)


def output(model):
    with torch.no_grad():
        return model.eval()(**(PICTURES if model.main_input_name == "pixel_values" else TEXT))[0]


def assert_computes(model, reference):
    torch.testing.assert_close(output(model), output(reference))
