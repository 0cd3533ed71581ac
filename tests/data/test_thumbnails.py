import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import datasets, transforms

from explorer import Session
from tests.models import pictures

PIXELS = (pictures(6, (3, 16, 12)) * 255).round()
COLOR, GRAY = PIXELS / 255, PIXELS[:, :1] / 255
IMAGENET = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def thumbnails(data, **options):
    session = Session(nn.Identity(), data, pool="flatten", **options)
    return np.stack([session.thumbnail(row) for row in range(len(session.samples))]).astype(float)


@pytest.mark.parametrize(
    "data",
    [COLOR, PIXELS, PIXELS.byte(), IMAGENET(COLOR), COLOR * 2 - 1, COLOR.permute(0, 2, 3, 1), (COLOR - 0.3) / 0.07],
    ids=["unit", "0-255", "bytes", "imagenet", "signed", "channels last", "other"],
)
def test_color_images_look_like_the_picture(data):
    np.testing.assert_allclose(thumbnails(data), PIXELS.permute(0, 2, 3, 1), atol=1)


@pytest.mark.parametrize("data", [GRAY, GRAY[:, 0], (GRAY - 0.1307) / 0.3081, GRAY * 16])
def test_gray_images_look_like_the_picture(data):
    np.testing.assert_allclose(thumbnails(data), PIXELS[:, 0], atol=1)


def test_a_flat_square_vector_is_an_image():
    square = GRAY[:, 0, :12]
    np.testing.assert_allclose(thumbnails(square.flatten(1)), square * 255, atol=0.51)


def test_a_range_image_keeps_its_aspect():
    ramp = torch.linspace(0, 1000, 1000).expand(2, 1, 160, 1000)
    small = thumbnails(ramp)[0]
    assert small.shape[1] / small.shape[0] == pytest.approx(1000 / 160, rel=0.03)
    np.testing.assert_allclose(small[5], np.linspace(0, 255, small.shape[1]), atol=2)


def test_the_data_sets_own_normalization_is_undone_even_for_dull_pictures(tmp_path):
    colors = {"plum": (120, 60, 110), "teal": (40, 120, 125)}
    for name, color in colors.items():
        (tmp_path / name).mkdir()
        Image.new("RGB", (9, 9), color).save(tmp_path / name / "one.png")
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.6, 0.2, 0.4), (0.1, 0.3, 0.2))])
    np.testing.assert_allclose(
        thumbnails(datasets.ImageFolder(tmp_path, transform))[:, 4, 4], list(colors.values()), atol=1
    )
    files = [tmp_path / name / "one.png" for name in colors]
    np.testing.assert_allclose(thumbnails(torch.zeros(2, 3), images=files)[:, 4, 4], list(colors.values()), atol=1)


def test_pictures_of_other_proportions_are_not_stretched():
    tiles = thumbnails(torch.zeros(2, 3), images=[Image.new("L", (20, 20), 255), Image.new("L", (40, 10), 255)])
    assert (tiles[0] == 255).all()
    assert ((tiles[1] == 255).any(0).sum(), (tiles[1] == 255).any(1).sum()) == (20, 5)


def test_text_rows_keep_their_text():
    lines = ["</script> one", "two", "three"]
    session = Session(
        nn.Linear(1, 2), lines, forward=lambda model, batch: model(torch.tensor([[len(t) * 1.0] for t in batch]))
    )
    assert session.samples["text"].tolist() == lines
    assert session.thumbnail(0).tobytes() != session.thumbnail(1).tobytes()
    assert Session(nn.Embedding(9, 2), torch.tensor([[1, 2], [8, 0]])).samples["text"].tolist() == ["1 2", "8 0"]


def test_other_vectors_are_drawn_as_bars():
    heights = (thumbnails(torch.tensor([[1.0, 0.5, 0.0, 0.25], [0, 0, 0, 0]]))[0] > 128).sum(0)
    assert heights[[0, 8, 16, 24]].tolist() == [32, 17, 1, 9]
