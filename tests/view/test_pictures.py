"""A row's picture at full size is that row's, wherever it is read from."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import explorer
from tests.view.results import sent

ROWS = 12
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture(scope="module")
def photos():
    return np.random.default_rng(0).integers(0, 256, (ROWS, 90, 120, 3), np.uint8)


class Flipped(torch.utils.data.Dataset):
    """Normalized as for ImageNet, and mirrored at random."""

    def __init__(self, photos):
        self.photos = photos.copy()

    def __len__(self):
        return ROWS

    def __getitem__(self, item):
        photo = torch.tensor((self.photos[item] / 255 - MEAN) / DEVIATION).float().permute(2, 0, 1)
        return photo.flip(2) if torch.rand(()) < 0.5 else photo


def explore(data, **options):
    model = nn.Sequential(nn.Identity())
    return explorer.Session(model, data, layers=["0"], pool=lambda images: images[:, 0, 0], **options)


def picture_of(session, row):
    view = session.view(method="pca")
    view._focus, view._panel = row, "neighbors"
    view.wait()
    (picture,) = sent(view, "picture", number=row)
    view.close()
    return picture | {"pixels": np.asarray(Image.open(io.BytesIO(picture["bytes"]))) if "bytes" in picture else None}


def test_the_data_set_gives_the_picture_that_the_model_got_without_running_it(photos):
    data = Flipped(photos)
    session = explore(data, batch_size=4, limit=10)
    top_lines = np.rint((session.activations("0") * DEVIATION[0] + MEAN[0]) * 255)
    calls, mirrored = [], []
    with nn.modules.module.register_module_forward_hook(lambda *call: calls.append(call)):
        for row in (0, 3, 5, 6, 9):
            photo = photos[session.samples.item[row]]
            mirrored.append(not np.array_equal(top_lines[row], photo[0, :, 0]))
            assert np.array_equal(picture_of(session, row)["pixels"], photo[:, ::-1] if mirrored[-1] else photo)
    assert set(mirrored) == {True, False}
    assert calls == []

    rows = [0, 3, 9]
    for row, image in zip(rows, session._study.source.images(rows), strict=True):
        assert np.array_equal(image, picture_of(session, row)["pixels"])

    data.photos = data.photos[::-1]
    changed = picture_of(session, 5)
    assert changed["pixels"] is None
    assert "no longer gives the picture that was captured" in changed["note"]


def test_a_sample_of_a_stream_gives_each_rows_own_picture(photos):
    batches = torch.tensor(photos / 255).float().permute(0, 3, 1, 2).split([1, 5, 2, 4])
    session = explore(iter(batches), limit=7)
    for row, item in session.samples["item"].items():
        assert np.array_equal(picture_of(session, row)["pixels"], photos[item])


def test_a_row_is_read_from_its_file_while_there_is_one(photos, tmp_path):
    paths = [tmp_path / f"{row}.png" for row in range(ROWS)]
    for photo, path in zip(photos, paths, strict=True):
        Image.fromarray(photo).save(path)
    session = explorer.Session.from_arrays({"a": photos[:, 0, :4, 0]}, images=paths)
    picture = picture_of(session, 7)
    assert np.array_equal(picture["pixels"], photos[7])
    assert (picture["path"], picture["origin"], picture["size"]) == (str(paths[7]), "file", [120, 90])
    paths[7].unlink()
    assert picture_of(session, 7)["note"].startswith("Its file cannot be read here.")


def test_arrays_give_their_pictures_and_a_saved_session_says_that_it_has_none(photos, tmp_path):
    session = explorer.Session.from_arrays({"a": photos[:, 0, :4, 0]}, images=photos)
    assert np.array_equal(picture_of(session, 4)["pixels"], photos[4])
    session.save(tmp_path / "saved")
    saved = explorer.Session.open(tmp_path / "saved")
    assert picture_of(saved, 4)["note"] == "This session does not hold the data."
    with pytest.warns(UserWarning, match="picture_size= adds nothing"):
        saved.export_html(tmp_path / "view.html", methods="pca", picture_size=100)


def test_larger_pictures_count_toward_the_limit_of_an_export(photos, tmp_path):
    many = np.tile(photos, (10, 1, 1, 1))
    session = explorer.Session.from_arrays({"a": many[:, 0, :4, 0]}, images=many)
    small, large = (
        session.export_html(tmp_path / "view.html", methods="pca", picture_size=size).stat().st_size / 1e6
        for size in (None, 120)
    )
    with pytest.raises(explorer.ExplorerError, match=rf"{large - small:.1f} MB of pictures.*smaller picture_size="):
        session.export_html(tmp_path / "view.html", methods="pca", picture_size=120, max_mb=0.1)
    with pytest.raises(explorer.ExplorerError, match="picture_size= takes the longest side"):
        session.export_html(tmp_path / "view.html", picture_size=True)
