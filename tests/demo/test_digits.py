import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torchvision
from numpy.testing import assert_array_equal
from sklearn import datasets

from explorer.base.errors import DataError
from explorer.demo import load_digits

IMAGES = np.random.default_rng(0).integers(256, size=(20, 6, 5), dtype=np.uint8)
LABELS = np.arange(20, dtype=np.uint8) % 4
FASHION = Path("/usr/share/datasets/fashion-mnist")


def idx(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def pair(pattern="t10k-{kind}-idx{n}-ubyte", pack=bytes, images=IMAGES, labels=LABELS):
    return {
        pattern.format(kind="images", n=3): pack(idx(images)),
        pattern.format(kind="labels", n=1): pack(idx(labels)),
    }


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(pair(), id="plain"),
        pytest.param(pair("train-{kind}-idx{n}-ubyte.gz", gzip.compress), id="gzipped"),
        pytest.param(pair("t10k-{kind}-idx{n}-ubyte.gz"), id="unpacked by a browser"),
        pytest.param(pair("t10k-{kind}-idx{n}-ubyte.gz", lambda b: gzip.compress(gzip.compress(b))), id="packed twice"),
        pytest.param(pair("t10k-{kind}.idx{n}-ubyte"), id="unpacked on Windows"),
        pytest.param({name.upper(): content for name, content in pair().items()}, id="capitals"),
        pytest.param(pair("t10k-{kind}-idx{n}-ubyte (1).gz", gzip.compress), id="second download"),
        pytest.param(pair("t10k-{kind}-idx{n}-ubyte/t10k-{kind}-idx{n}-ubyte"), id="a folder a file"),
        pytest.param(pair("{kind}.idx"), id="short names"),
        pytest.param(
            pair("MNIST/raw/t10k-{kind}-idx{n}-ubyte") | pair("MNIST/raw/t10k-{kind}-idx{n}-ubyte.gz", gzip.compress),
            id="torchvision's root",
        ),
        pytest.param(pair() | {"._t10k-images-idx3-ubyte": b"\0\5", "labels.csv": b"1"}, id="among other files"),
        pytest.param(pair("emnist-digits-test-{kind}-idx{n}-ubyte", images=IMAGES.swapaxes(1, 2)), id="emnist"),
        pytest.param(
            {
                "qmnist-test-images-idx3-ubyte": idx(IMAGES),
                "qmnist-test-labels-idx2-int": idx(np.stack([LABELS, LABELS + 9], 1).astype(">i4"), 0x0C),
            },
            id="qmnist",
        ),
    ],
)
def test_idx_files_read_the_same_however_people_keep_them(tmp_path, files):
    digits = load_digits(write(tmp_path / "my [digits]", files))
    assert_array_equal(digits.images, IMAGES)
    assert_array_equal(digits.labels, LABELS)
    assert digits.classes == ("0", "1", "2", "3")
    assert digits.held_out.sum() == 4


def test_the_test_split_is_the_one_held_out(tmp_path):
    files = pair() | pair("train-{kind}-idx{n}-ubyte", images=IMAGES[:8] // 2, labels=LABELS[:8])
    digits = load_digits(write(tmp_path, files))
    assert_array_equal(digits.subset(digits.held_out).images, IMAGES)
    assert_array_equal(digits.subset(~digits.held_out).images, IMAGES[:8] // 2)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": b""}, "holds no IDX files"),
        ({"t10k-images-idx3-ubyte": idx(IMAGES)}, "no file of labels"),
        (pair(pack=lambda content: content[:-1]), "header promises 616"),
        (pair(pack=lambda content: gzip.compress(content)[:-20]), "Cannot read"),
        (pair(pack=lambda content: b"<html>Forbidden"), "not an IDX file.*<html>"),
        (pair(labels=LABELS[:7]), "20 images, but .* 7 labels"),
        (pair(images=LABELS, labels=IMAGES), "needs bytes of shape"),
        (pair(labels=IMAGES), "one class number an image"),
        (pair(images=IMAGES[:0], labels=LABELS[:0]), "no images"),
        (pair() | pair("kanji-{kind}-idx{n}-ubyte"), "several data sets"),
        (pair() | pair("train-{kind}-idx{n}-ubyte", images=IMAGES[:, :3]), "differ in size"),
        (pair("a/t10k-{kind}-idx{n}-ubyte") | pair("b/t10k-{kind}-idx{n}-ubyte", images=~IMAGES), "differ"),
    ],
)
def test_damaged_or_ambiguous_files_are_refused_with_the_cause(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        load_digits(write(tmp_path, files))


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(DataError, match=r"'minst' is no folder.*fashion-mnist"):
        load_digits("minst")


def test_bundled_digits_are_scikit_learns_enlarged():
    digits, original = load_digits(), datasets.load_digits()
    image, label = digits[7]
    assert image.shape == (1, 28, 28)
    assert label == original.target[7]
    enlarged = np.kron(original.images[7], np.ones((7, 7)))[::2, ::2]
    assert np.corrcoef(image.flatten(), enlarged.flatten())[0, 1] > 0.9
    assert_array_equal(digits.labels, original.target)


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_is_known_by_its_content():
    digits = load_digits(FASHION)
    assert (len(digits), digits.held_out.sum(), digits.classes[digits.labels[0]]) == (70_000, 10_000, "Ankle boot")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder served on loopback, which stands in for the data sets' own servers."""
    served = tmp_path / "served"
    served.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("explorer.demo.digits.user_cache_path", lambda name: tmp_path / name)
    for dataset in (torchvision.datasets.MNIST, torchvision.datasets.FashionMNIST):
        monkeypatch.setattr(dataset, "mirrors", [f"http://127.0.0.1:{server.server_port}/{dataset.__name__}/"])
    yield served
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("data", "name"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")])
def test_named_sets_download_through_torchvision(mirror, monkeypatch, data, name):
    files = pair("train-{kind}-idx{n}-ubyte.gz", gzip.compress) | pair("t10k-{kind}-idx{n}-ubyte.gz", gzip.compress)
    write(mirror / name, files)
    resources = [(file, hashlib.md5(content).hexdigest()) for file, content in files.items()]
    monkeypatch.setattr(getattr(torchvision.datasets, name), "resources", resources)
    assert_array_equal(load_digits(data).images, np.concatenate([IMAGES, IMAGES]))


def test_a_failed_download_offers_the_bundled_digits(mirror):
    with pytest.raises(DataError, match=r"(?s)Cannot download MNIST.*bundled"):
        load_digits("mnist")
