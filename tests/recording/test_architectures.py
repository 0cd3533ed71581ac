"""Captured rows equal a plain forward pass, on the models that people really use."""

import lightning
import pytest
import timm
import torch
import torch.distributed as dist
import torchvision
import transformers
from torch import nn
from torch.nn.functional import adaptive_avg_pool2d
from torch.utils.data import DataLoader

from explorer import ExplorerError, Session
from tests.models import ConvNet, assert_rows, pictures, plain

FIRST, LAST, TOKENS = (2, 3), (1, 2), (1,)
VISION = {
    "resnet50": (
        lambda: timm.create_model("resnet50", num_classes=10),
        {"layer1.0": FIRST, "layer3.2.bn3": FIRST, "layer4": FIRST},
        "global_pool",
    ),
    "vit": (
        lambda: timm.create_model("vit_tiny_patch16_224", img_size=64, depth=4, embed_dim=17 * 3, num_classes=10),
        {"patch_embed.proj": FIRST, "patch_embed": TOKENS, "blocks.1": TOKENS, "blocks.2.attn": TOKENS},
        "fc_norm",
    ),
    # Its first stage is 16 x 16 x 16, so no shape tells where the channels are.
    "swin": (
        lambda: timm.create_model(
            "swin_tiny_patch4_window7_224", img_size=64, window_size=4, embed_dim=16, depths=(2, 2), num_heads=(2, 2)
        ),
        {"patch_embed": LAST, "layers.0.blocks.1": LAST, "layers.1.downsample": LAST, "norm": LAST},
        "head.global_pool",
    ),
    "convnext": (
        lambda: timm.create_model("convnext_tiny", dims=(16, 16, 32, 32), depths=(2, 1, 1, 1)),
        {"stem.1": FIRST, "stages.0.blocks.0": FIRST, "stages.0.blocks.0.norm": LAST, "stages.0.blocks.1.mlp": LAST},
        "head.norm",
    ),
    "mixer": (
        lambda: timm.models.MlpMixer(img_size=64, embed_dim=16, num_blocks=2),
        {"stem": TOKENS, "blocks.0": TOKENS, "blocks.0.norm2": TOKENS},
        "head_drop",
    ),
    "torchvision": (
        lambda: torchvision.models.mobilenet_v3_small(num_classes=10),
        {"features.0": FIRST, "features.4": FIRST, "features.4.block.2": FIRST},
        "classifier.1",
    ),
}


@pytest.mark.parametrize("name", VISION)
def test_vision_models_are_pooled_over_space_and_not_over_channels(name):
    build, layers, default = VISION[name]
    torch.manual_seed(0)
    model, images = build(), pictures(5, (3, 64, 64))
    session = Session(model, images, pool="mean", batch_size=2)
    for layer, space in layers.items():
        assert_rows(session.activations(layer), plain(model, layer, images)[0].mean(space), 1e-4)
    assert_rows(session.activations("(output)"), model(images), 1e-4)
    main = [layer.name for layer in session._source.layers if layer.main]
    assert 8 <= len(main) <= 13
    assert session._source.default_layer in main
    assert_rows(session.activations(session._source.default_layer), plain(model, default, images)[0], 1e-4)


def test_windows_that_share_the_batch_axis_go_back_to_their_items():
    model, images = VISION["swin"][0](), pictures(5, (3, 64, 64))
    captured = Session(model, images, layers=["layers.0.blocks.0.attn"], pool="mean").activations(
        "layers.0.blocks.0.attn"
    )
    alone = [plain(model, "layers.0.blocks.0.attn", image[None])[0].mean((0, 1)) for image in images]
    assert_rows(captured, torch.stack(alone))


def test_auto_averages_a_large_map_to_a_grid_with_every_channel():
    model, images = (
        nn.Sequential(nn.Conv2d(1, 64, 3), nn.Conv2d(64, 2000, 9, 9), nn.Conv2d(2000, 3, 1)),
        pictures(3, (1, 30, 30)),
    )
    session = Session(model, images)
    assert_rows(session.activations("0"), adaptive_avg_pool2d(plain(model, "0", images)[0], 4))
    assert_rows(session.activations("1"), plain(model, "1", images)[0].mean((2, 3)))
    assert_rows(session.activations("2"), model(images))


class Recurrent(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.batch_first = batch_first
        self.lstm = nn.LSTM(5, 5, batch_first=batch_first)
        self.fc = nn.Linear(5, 2)

    def forward(self, x):
        _, (hidden, _) = self.lstm(x if self.batch_first else x.transpose(0, 1))
        return self.fc(hidden[-1])


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("steps", [4, 5])
def test_lstm_rows_follow_items_when_batch_steps_and_features_are_equal(batch_first, steps):
    model, x = Recurrent(batch_first), pictures(10, (steps, 5))
    session = Session(model, x, batch_size=5)
    expected = plain(model, "lstm", x)[0].movedim(0 if batch_first else 1, 0)
    assert_rows(session.activations("lstm", pool="mean"), expected.mean(1))
    assert_rows(session.activations("lstm", pool="max"), expected.amax(1))
    assert_rows(session.activations("lstm", pool="cls"), expected[:, 0])
    assert_rows(session.activations("lstm", pool="flatten"), expected)


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 4, batch_first=True)

    def forward(self, x, lengths):
        return self.gru(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))[1][0]


def test_packed_sequences_are_averaged_over_their_own_steps():
    model, x, lengths = Packed(), pictures(7, (6, 3)), torch.tensor([2, 6, 1, 4, 3, 6, 5])
    expected = [model.gru(row[None, :length])[0][0].mean(0) for row, length in zip(x, lengths, strict=True)]
    assert_rows(Session(model, (x, lengths), batch_size=3).activations("gru"), torch.stack(expected))


class Encoder(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.batch_first = batch_first
        self.embed = nn.Embedding(20, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=batch_first)

    def forward(self, ids):
        x = self.encoder(self.embed(ids if self.batch_first else ids.T), src_key_padding_mask=ids == 0)
        return x[:, 0] if self.batch_first else x[0]


@pytest.mark.parametrize("batch_first", [True, False])
def test_transformer_encoder_is_hooked_past_its_fused_path_and_averaged_under_its_mask(batch_first):
    torch.manual_seed(0)
    model = Encoder(batch_first)
    ids = torch.randint(1, 20, (9, 8)) * (torch.arange(8) < torch.randint(1, 9, (9, 1)))
    session = Session(model, ids, layers=["(output)"], batch_size=8)
    for layer in ("embed", "encoder.layers.0", "encoder.layers.1.linear1", "encoder.layers.1.self_attn"):
        alone = [plain(model, layer, row[row != 0][None])[0].mean((0, 1)) for row in ids]
        assert_rows(session.activations(layer), torch.stack(alone))
    with pytest.raises(ExplorerError, match="never called"):
        session.activations("encoder.layers.0.self_attn.out_proj")
    assert not hasattr(torch.backends, "mha") or torch.backends.mha.get_fastpath_enabled()


def test_hugging_face_rows_do_not_depend_on_how_their_batch_was_padded():
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=30, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16, num_labels=3
    )
    model = transformers.BertForSequenceClassification(config)
    items = [{"ids": torch.randint(1, 30, (2 + at % 7,)), "label": at % 3, "text": f"line {at}"} for at in range(11)]

    def pad(batch):
        ids = nn.utils.rnn.pad_sequence([item["ids"] for item in batch], batch_first=True)
        labels = torch.tensor([item["label"] for item in batch])
        return transformers.BatchEncoding({"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels})

    session = Session(model, DataLoader(items, 4, shuffle=True, collate_fn=pad))
    alone = [plain(model, "bert.encoder.layer.1", item["ids"][None])[0][0] for item in items]
    assert_rows(session.activations("layer.1"), torch.stack([tokens.mean(0) for tokens in alone]))
    assert_rows(session.activations("layer.1", pool="cls"), torch.stack([tokens[0] for tokens in alone]))
    assert session.samples["prediction"].tolist() == [model(item["ids"][None]).logits.argmax() for item in items]
    assert session.samples["text"].tolist() == [item["text"] for item in items]
    with pytest.raises(ExplorerError, match="no batch axis"):
        session.activations("position_embeddings")


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = ConvNet()

    def forward(self, x):
        return self.model(x)


def test_a_lightning_module_is_named_by_the_end_of_its_layers_names():
    model, images = Lit(), pictures()
    assert_rows(Session(model, images).activations("global_pool"), plain(model, "model.global_pool", images)[0])


def test_ddp_and_compile_wrappers_leave_names_and_rows_alone(tmp_path):
    model, images = ConvNet(), pictures()
    expected, names = plain(model, "conv2", images)[0], Session(model, images).layers
    dist.init_process_group("gloo", init_method=(tmp_path / "meet").as_uri(), rank=0, world_size=1)
    try:
        compiled = torch.compile(model, backend="eager")
        compiled(images)  # A graph that is already compiled would skip new hooks.
        for wrapped in (compiled, nn.parallel.DistributedDataParallel(compiled), nn.DataParallel(model)):
            session = Session(wrapped, images, cache=tmp_path / type(wrapped).__name__)
            assert session.layers == names
            assert_rows(session.activations("conv2"), expected)
    finally:
        dist.destroy_process_group()


def test_a_compiled_part_is_hooked_under_its_own_name():
    model, images = ConvNet(), pictures()
    expected = plain(model, "global_pool.0", images)[0]
    model.global_pool = torch.compile(model.global_pool, backend="eager")
    model(images)
    assert_rows(Session(model, images).activations("global_pool.0"), expected)
