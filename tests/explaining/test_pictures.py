"""Heat maps of pictures and vectors, against Captum."""

import copy
import random

import numpy as np
import pytest
import timm
import torch
from captum.attr import IntegratedGradients, LayerAttribution, LayerGradCam, Occlusion
from numpy.testing import assert_allclose
from timm.models import ConvNeXt, SwinTransformer, VisionTransformer
from torch import nn
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader

from explorer import ExplorerError, Session
from explorer.demo.model import build_model
from tests.models import ConvNet, Lazy, mlp, plain, vectors


def sparse(count=12, shape=(1, 8, 8)):
    """Mostly black, so that the blank picture is zeros."""
    return (torch.rand(count, *shape, generator=torch.Generator().manual_seed(0)) * 3 - 2).relu()


def seeded(make, **options):
    torch.manual_seed(0)
    return make(**options).eval()


def integrated(model, x, target, baseline=0):
    return IntegratedGradients(model).attribute(x[None], baseline, int(target), n_steps=32)[0].float()


def assert_close(actual, expected):
    expected = expected.detach().numpy()
    assert np.abs(expected).max() > 0
    assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).max())


def vit(**options):
    return VisionTransformer((16, 24), 4, num_classes=10, embed_dim=16, depth=2, num_heads=2, **options)


def swin():
    return SwinTransformer(32, 4, num_classes=10, embed_dim=8, depths=(2, 1), num_heads=(1, 2), window_size=4)


MODELS = {
    "resnet": (lambda: timm.create_model("test_resnet", num_classes=10), (3, 32, 32)),
    "convnext": (lambda: ConvNeXt(num_classes=10, depths=(1, 1, 1, 1), dims=(8, 8, 8, 8)), (3, 32, 64)),
    "vit": (vit, (3, 16, 24)),
    "swin": (swin, (3, 32, 32)),
    "demo": (build_model, (1, 28, 28)),
    "flat": (lambda: mlp(64, 10), (64,)),
}
X, Y = sparse(), torch.arange(12) % 10


@pytest.mark.parametrize("name", MODELS)
def test_the_default_map_is_captums_integrated_gradients(name):
    make, shape = MODELS[name]
    model, x = seeded(make), sparse(12, shape)
    found = Session(model, (x, Y)).explain(3)
    expected = integrated(model, x[3], model(x)[3].argmax())
    assert_close(found.values, expected.sum(0) if len(shape) == 3 else expected.view(8, 8))
    assert (found.method, found.rows, found.picture.size[::-1]) == ("Integrated gradients", (3,), found.values.shape)


def test_a_photo_gets_the_map_of_the_last_feature_map():
    model, x = seeded(MODELS["resnet"][0]), sparse(12, (3, 96, 128))
    session = Session(model, (x, Y))
    found = session.explain(3)
    method, layer = found.method.split(" at ")
    cam = LayerGradCam(model, model.get_submodule(layer)).attribute(
        x[3:4], model(x)[3].argmax(), relu_attributions=True
    )
    assert (method, cam.shape[2:]) == ("Grad-CAM", (6, 8))
    assert_close(found.values, LayerAttribution.interpolate(cam, (96, 128), "bilinear")[0, 0])
    assert session.explain(3, method="integrated_gradients", steps=2).method == "Integrated gradients"


def test_a_target_by_value_or_by_name_and_other_ways_to_ask():
    model = seeded(ConvNet)
    session = Session(model, (X, Y), class_names=list("abcdefghij"))
    for target in (4, "e", Y[4]):
        assert_close(session.explain(2, target=target).values, integrated(model, X[2], 4)[0])
    assert session.explain(2, target=4).target == "class e"
    for options, message in [
        ({"target": "ee"}, "no class 'ee'. Did you mean 'e'"),
        ({"target": 1, "like": 2}, "two different questions"),
        ({"like": [1, 2]}, "exactly one"),
        ({"like": 12}, "no row 12"),
        ({"layer": "fc"}, "no positions.*such as"),
        ({"method": "lime"}, "no method"),
        ({"steps": 0}, "steps="),
    ]:
        with pytest.raises(ExplorerError, match=message):
            session.explain(0, **options)
    with pytest.raises(ExplorerError, match="needs the model"):
        Session.from_arrays({"e": X.flatten(1)}).explain(0)


def test_the_target_is_the_models_output_for_that_class_where_the_two_number_them_otherwise():
    model, (x, y) = mlp(), vectors()
    model.classes = ["c", "a", "b"]
    found = Session(model, (x, y), class_names=["a", "b", "c"]).explain(0, target="a")
    assert_close(found.values, integrated(model, x[0], 1, x.median(0).values[None]))


def test_one_logit_speaks_against_the_first_class():
    model, (x, y) = mlp(classes=1), vectors(classes=2)
    session, expected = Session(model, (x, y)), integrated(model, x[0], 0, x.median(0).values[None])
    assert_close(session.explain(0, target=1).values, expected)
    assert_close(session.explain(0, target=0).values, -expected)


@pytest.mark.parametrize("layer", ["conv", "bn", "conv2"])
def test_a_layers_map_is_captums_grad_cam_even_before_a_relu_in_place(layer):
    model, twin = seeded(ConvNet), seeded(ConvNet)
    twin.relu.inplace = False
    cam = LayerGradCam(twin, twin.get_submodule(layer)).attribute(X[1:2], 3, relu_attributions=True)
    found = Session(model, (X, Y)).explain(1, target=3, layer=layer)
    assert_close(found.values, LayerAttribution.interpolate(cam, (8, 8), "bilinear")[0, 0])
    assert found.method == f"Grad-CAM at {layer}"


def grad_cam_by_hand(model, layer, x, to_grid, *, high_resolution=False, target=None):
    kept = []
    with model.get_submodule(layer).register_forward_hook(lambda module, args, output: kept.append(output)):
        scores = model(x[None])[0]
    score = scores.max() if target is None else scores[target]
    values, slopes = (to_grid(each[0]) for each in (kept[0], torch.autograd.grad(score, kept[0])[0]))
    slopes = slopes if high_resolution else slopes.mean((0, 1))
    return interpolate((values * slopes).sum(2).relu()[None, None], x.shape[1:], mode="bilinear")[0, 0]


@pytest.mark.parametrize("registers", [0, 10])
def test_patches_are_told_from_class_and_register_tokens(registers):
    """With 10 registers there are 35 tokens, which a grid of 5 by 7 would hold."""
    model, x = seeded(vit, reg_tokens=registers), sparse(12, (3, 16, 24))
    session = Session(model, (x, Y))

    def patches(tokens):
        return tokens[1 + registers :].view(4, 6, -1)

    assert_close(session.explain(0, layer="blocks.0").values, grad_cam_by_hand(model, "blocks.0", x[0], patches))
    by_target = [
        grad_cam_by_hand(model, "blocks.1.norm1", x[0], patches, high_resolution=True, target=t) for t in range(10)
    ]
    target = int(torch.stack(by_target).sum((1, 2)).argmax())
    last = session.explain(0, layer="blocks.1", target=target)
    assert_close(last.values, by_target[target])
    assert last.method == "HiResCAM at blocks.1.norm1"
    assert "does not depend on the positions of 'blocks.1'" in last.note


def test_a_vision_transformer_on_photos_gets_the_mean_map_of_its_later_blocks():
    model = seeded(VisionTransformer, img_size=(64, 96), num_classes=3, embed_dim=16, depth=4, num_heads=2)
    x = sparse(12, (3, 64, 96))
    found, kept = Session(model, (x, Y % 3)).explain(0, target=1), []
    for block in model.blocks[2:]:
        block.norm1.register_forward_hook(lambda module, args, output: kept.append(output))
    slopes = torch.autograd.grad(model(x[:1])[0, 1], kept)
    maps = [(a * b)[0, 1:].sum(1).relu().view(1, 1, 4, 6) for a, b in zip(kept, slopes, strict=True)]
    mean = sum(each / each.max().clamp(min=1e-30) for each in maps) / 2
    assert_close(found.values, interpolate(mean, (64, 96), mode="bilinear")[0, 0])
    assert found.method == "HiResCAM over the last 2 blocks"


def test_swins_channels_come_last():
    model, x = seeded(swin), sparse(12, (3, 32, 32))
    found = Session(model, (x, Y)).explain(0, layer="layers.1")
    assert_close(found.values, grad_cam_by_hand(model, "layers.1", x[0], lambda grid: grid))


class Columnwise(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.mix, self.head = nn.Conv2d(1, 8, 2, 2), nn.Linear(8, 8), nn.Linear(8, 10)

    def forward(self, x):
        return self.head(self.mix(self.patches(x).permute(0, 3, 2, 1).flatten(1, 2)).relu().mean(1))


def test_patches_in_another_order_are_refused():
    with pytest.raises(ExplorerError, match="cannot tell where the 16 positions"):
        Session(seeded(Columnwise), (X, Y)).explain(0, layer="mix")


def test_patches_that_are_put_in_another_order_after_their_embedding_are_refused():
    """Hiera sorts them by window before its first block."""
    model = seeded(timm.models.Hiera, img_size=(64, 64), embed_dim=8, stages=(1, 1, 1, 1), num_classes=3)
    session = Session(model, sparse(4, (3, 64, 64)))
    with pytest.raises(ExplorerError, match="cannot tell where the 256 positions"):
        session.explain(0, target=0, layer="blocks.0")
    with pytest.raises(ExplorerError, match="where they lie in the picture cannot be told"):
        session.tokens(layers="blocks.0")


def test_likeness_adds_up_to_the_cosine_and_needs_no_head():
    model = seeded(lambda: nn.Sequential(nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten()))
    session, rows = Session(model, X), model(X).detach()
    center = rows.mean(0)
    ours, theirs = rows[0] - center, rows[5] - center

    def likeness(x):
        return ((model(x) - center) @ theirs / ours.norm() / theirs.norm())[:, None]

    assert likeness(X[:1]).item() == pytest.approx(torch.cosine_similarity(ours, theirs, 0).item(), abs=1e-5)
    assert_close(session.explain(0, like=5, layer="2").values, integrated(likeness, X[0], 0)[0])
    assert_allclose(session.explain(0).values, session.explain(0, like=0).values)


class Detached(ConvNet):
    def forward(self, x):
        return super().forward(x.detach())


class ThroughNumpy(ConvNet):
    def forward(self, x):
        return super().forward(torch.from_numpy(x.numpy()))


class Rounded(ConvNet):
    def forward(self, x):
        return super().forward((x * 255).round() / 255)


@pytest.mark.parametrize("kind", [Detached, ThroughNumpy, Rounded])
def test_a_model_without_gradients_gets_captums_occlusion(kind):
    model, x = seeded(kind), sparse(12, (1, 23, 16))
    found = Session(model, (x, Y)).explain(0, target=2)
    with torch.no_grad():
        expected = Occlusion(model).attribute(x[:1], (1, 4, 3), (1, 2, 2), target=2, perturbations_per_eval=100)
    assert_close(found.values, expected[0, 0])
    assert (found.method, "No gradient" in found.note) == ("Occlusion", True)


@pytest.mark.parametrize("where", ["data set", "forward", "stream"])
def test_it_explains_the_augmented_tensor_that_was_captured(where):
    def augment(x):
        return x * torch.rand_like(x)

    model = seeded(ConvNet)
    data = Lazy(12, lambda at: (X[at] if where == "forward" else augment(X[at]), Y[at]))
    data = [*DataLoader(data, 7)] if where == "stream" else DataLoader(data, 5)
    forward = (lambda model, batch: model(augment(batch[0]))) if where == "forward" else None
    session = Session(model, data, forward=forward, layers=["(input)", "fc"])
    x = torch.tensor(session.activations("(input)")).view(X.shape)
    assert not torch.allclose(x, X)
    found = session.explain(8, target=1)
    assert_close(found.values, integrated(model, x[8], 1)[0])
    assert found.note == ""


def test_changed_data_and_changed_weights_are_refused():
    model, x = seeded(ConvNet), X.clone()
    session = Session(model, (x, Y))
    x[0] += 1
    with pytest.raises(ExplorerError, match="not what the first pass saw"):
        session.explain(0)
    model.fc.bias.data += 1
    with pytest.raises(ExplorerError, match="weights changed"):
        session.explain(0)


def test_a_model_that_mixes_its_batch_is_named():
    model = seeded(lambda: nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2, track_running_stats=False)))
    with pytest.warns(UserWarning, match="mixes"):
        session = Session(model, X)
    assert "does not give the row that was captured" in session.explain(0).note


def test_the_model_its_gradients_and_the_random_state_are_left_alone():
    model = seeded(ConvNet).train()
    model.conv.bias.requires_grad_(False)
    model(X).sum().backward()
    session = Session(model, (X, Y))

    def state():
        parameters = [(p.requires_grad, p.grad is not None and p.grad.tolist()) for p in model.parameters()]
        modules = [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return parameters, modules, generators, [value.tolist() for value in model.state_dict().values()]

    before = state()
    with torch.inference_mode():
        assert session.explain(0).method == "Integrated gradients"
    for options in ({"layer": "conv2"}, {"like": 1}, {"method": "occlusion"}):
        session.explain(0, **options)
    assert state() == before


def test_a_row_of_a_later_split_at_an_earlier_checkpoint(tmp_path):
    early, late = seeded(ConvNet), ConvNet()
    for epoch, model in enumerate((early, late)):
        torch.save(model.state_dict(), tmp_path / f"epoch={epoch}.pt")
    session = Session(ConvNet(), {"train": (X, Y), "val": (X[6:].flip(2), Y[6:])}, checkpoint=tmp_path)
    assert_close(session.at("epoch=0").explain(13, target=0).values, integrated(early, X[7].flip(1), 0)[0])


def test_bytes_with_channels_last_and_a_white_ground():
    class Reads(ConvNet):
        def forward(self, x):
            return super().forward(x.permute(0, 3, 1, 2).float() / 255)

    model, x = seeded(Reads, channels=3), (255 - sparse(12, (8, 10, 3)) * 255).byte()
    found = Session(model, (x, Y)).explain(0, target=0)
    assert_close(found.values, integrated(model, x[0].float(), 0, 255).sum(2))
    assert np.array_equal(found.picture, x[0])


def test_several_rows_give_their_mean_against_the_rest():
    model = seeded(ConvNet)
    session = Session(model, (X, Y))
    maps = torch.stack([integrated(model, x, 0)[0] for x in X])
    found = session.explain(session.samples["label"] < 2, target=0)
    assert found.rows == (0, 1, 10, 11)
    assert_close(found.values, maps[[0, 1, 10, 11]].mean(0))
    assert_close(found.rest.values, maps[2:10].mean(0))
    assert_allclose(found.picture, X[[0, 1, 10, 11], 0].mean(0) * 255, atol=1.5)
    assert found._repr_html_().count("<img") == 4


def test_several_vectors_give_the_mean_of_each_feature():
    model, x = mlp(), vectors(11)[0]
    maps = torch.stack([integrated(model, item, 1, x.median(0).values[None]) for item in x])
    found = Session(model, x).explain([2, 3, 4], target=1)
    assert found.picture is None
    assert_close(found.values, maps[2:5].mean(0))
    assert_close(found.rest.values, maps[[0, 1, *range(5, 11)]].mean(0))


def test_signals_of_several_lengths_have_no_mean_map():
    model = nn.Sequential(nn.Conv1d(1, 4, 5), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 3))
    session = Session(model, DataLoader([torch.randn(1, 50 + row) for row in range(4)]))
    with pytest.raises(ExplorerError, match="differ in length"):
        session.explain([0, 1], target=0)


def test_the_mean_map_of_marked_images_peaks_on_the_mark():
    torch.manual_seed(0)
    x, y = sparse(200, (1, 12, 12)), torch.arange(200) % 2
    x[y == 1, :, 1:3, 8:10] = 1
    model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(576, 2))
    untrained, optimizer = copy.deepcopy(model), torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(30):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    trained, other = (Session(each, (x[:20], y[:20])).explain(y[:20] == 1).values for each in (model, untrained))
    assert np.unravel_index(trained.argmax(), (12, 12)) in [(1, 8), (1, 9), (2, 8), (2, 9)]
    assert trained.max() > 5 * other.max()


def test_where_a_channel_fires():
    from explorer.sources.row_maps import firing_maps

    model = seeded(ConvNet)
    found = firing_maps(Session(model, (X, Y))._source, [4, 1], "bn", 3)
    assert_close(np.stack([one.values for one in found]), plain(model, "bn", X)[0][[4, 1], 3])
