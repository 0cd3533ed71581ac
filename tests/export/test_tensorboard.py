"""Export, start real TensorBoard on loopback, and read everything back through the projector's routes."""

import io
import json
import re
import subprocess
import sys
import urllib.parse
import urllib.request
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from explorer import ExplorerError, Session

RANDOM = np.random.default_rng(0)
LABELS = ["plain", "a\ttab", "two\nlines", "old\rMac", "", " ", '"quoted"', "<b>猫</b>", "back\\slash", "last"]
EARLY = (RANDOM.normal(size=(10, 3)) * 10.0 ** RANDOM.integers(-30, 30, (10, 3))).astype(np.float32)
LATE = RANDOM.normal(size=(10, 5)).astype(np.float32)
TALL = RANDOM.integers(256, size=(10, 12, 8, 3), dtype=np.uint8)
ODD_NAME = 'relu#2 "é" {a}&b'


@dataclass
class Projector:
    address: str
    run: str

    def get(self, route, name=""):
        # As the projector's page does it: names go in as they are, and the browser escapes only what it must.
        query = urllib.parse.quote(f"run={self.run}&name={name}", safe="=&#+%")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.address}data/plugin/projector/{route}?{query}", timeout=60) as response:
            return response.read()

    @property
    def entries(self):
        return json.loads(self.get("info"))["embeddings"]

    @property
    def names(self):
        return [entry["tensorName"] for entry in self.entries]

    def vectors(self, name):
        return np.frombuffer(self.get("tensor", name), np.float32).reshape(self._entry(name)["tensorShape"])

    def columns(self, name):
        header, *lines = (line.split("\t") for line in self.get("metadata", name).decode().split("\n") if line.strip())
        return dict(zip(header, map(list, zip(*lines, strict=True)), strict=True))

    def tiles(self, name):
        sheet = np.asarray(Image.open(io.BytesIO(self.get("sprite_image", name))).convert("RGB"))
        side, _ = self._entry(name)["sprite"]["singleImageDim"]
        across = len(sheet) // side
        return sheet.reshape(across, side, across, side, 3).swapaxes(1, 2).reshape(-1, side, side, 3)

    def _entry(self, name):
        return self.entries[self.names.index(name)]


def export_steps(logdir):
    with SummaryWriter(logdir) as writer:
        writer.add_embedding(torch.eye(4), metadata=list("abcd"), tag="theirs", global_step=7)
    Session.from_arrays({"early": EARLY * 2, "late": LATE * 2}).export_tensorboard(logdir, step=1)
    Session.from_arrays({"early": EARLY * 3}).export_tensorboard(logdir, step=2)
    session = Session.from_arrays({"early": EARLY, "late": LATE}, labels=LABELS, images=TALL, metadata={"a\tb": LABELS})
    session.export_tensorboard(logdir, step=2)


def export_oddities(logdir):
    holed = LATE.copy()
    holed[[2, 5], 1] = np.nan, np.inf
    session = Session.from_arrays({ODD_NAME: EARLY, "holed": holed}, labels=np.arange(10) * 2, images=TALL)
    session.export_tensorboard(logdir, layers=[ODD_NAME])
    with pytest.warns(UserWarning, match="2 rows of 'holed' are not finite"):
        session.export_tensorboard(logdir)


def export_many(logdir):
    rows = np.arange(100_500)
    images = np.broadcast_to((rows % 251).astype(np.uint8)[:, None, None], (len(rows), 28, 28))
    session = Session.from_arrays({"many": np.stack([rows, -rows], 1)}, images=images)
    with pytest.warns(UserWarning, match="seeded sample"):
        session.export_tensorboard(logdir)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    logs = tmp_path_factory.mktemp("logs")
    for run, export in {"steps": export_steps, "odd": export_oddities, "many": export_many}.items():
        export(logs / run)
        SummaryWriter(logs / run).close()  # Below the root, TensorBoard knows a run by its event file.
    return logs


@pytest.fixture(scope="module")
def projector(logs):
    options = ["--logdir", logs, "--host=127.0.0.1", "--port=0", "--load_fast=false", "--reload_task=blocking"]
    command = [sys.executable, "-m", "tensorboard.main", *options, "--reload_interval=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(match[0] for line in server.stderr if (match := re.search(r"http://127[\d.:]+/", line)))
            yield lambda run: Projector(address, run)
        finally:
            server.kill()


def test_earlier_entries_stay_and_one_of_the_same_name_is_replaced(projector, logs):
    steps = projector("steps")
    assert steps.names == ["theirs:00007", "early:00001", "late:00001", "early:00002", "late:00002"]
    assert_array_equal(steps.vectors("theirs:00007"), np.eye(4))
    assert_array_equal(steps.vectors("late:00001"), LATE * 2)
    assert len(list(logs.glob("steps/projector/tensor-*"))) == 4


def test_vectors_come_back_exactly(projector):
    assert_array_equal(projector("steps").vectors("early:00002"), EARLY)
    assert_array_equal(projector("steps").vectors("late:00002"), LATE)


def test_any_label_text_stays_on_its_own_row(projector):
    columns = projector("steps").columns("late:00002")
    expected = [re.sub("[\t\n\r]", " ", label) for label in LABELS]
    assert columns["label"] == columns["a b"] == expected
    assert columns["row"] == [str(row) for row in range(10)]


def test_rows_without_labels_are_still_numbered(projector):
    assert projector("steps").columns("late:00001")["item"] == [str(row) for row in range(10)]


def test_tall_pictures_are_centred_on_square_tiles(projector):
    tiles = projector("steps").tiles("late:00002")
    assert tiles.shape == (16, 12, 12, 3)
    assert_array_equal(tiles[:10, :, 2:10], TALL)


def test_a_name_that_would_break_a_url_or_the_config_loads(projector):
    odd = projector("odd")
    assert odd.names == ['relu＃2 "é" {a}＆b', "holed"]
    assert_array_equal(odd.vectors(odd.names[0]), EARLY)


def test_rows_that_are_not_finite_leave_with_their_labels_and_pictures(projector):
    odd, kept = projector("odd"), [0, 1, 3, 4, 6, 7, 8, 9]
    assert_array_equal(odd.vectors("holed"), LATE[kept])
    assert odd.columns("holed")["label"] == [str(2 * row) for row in kept]
    assert_array_equal(odd.tiles("holed")[:8, :, 2:10], TALL[kept])


def test_too_many_rows_are_sampled_and_their_sprite_shrinks_to_fit(projector):
    many = projector("many")
    rows, tiles = many.vectors("many")[:, 0].astype(int), many.tiles("many")
    assert len(set(rows)) == 100_000
    assert rows.max() > 100_400
    assert many.columns("many")["row"] == [str(row) for row in rows]
    assert 7_800 < np.sqrt(len(tiles)) * tiles.shape[1] <= 8_192
    assert_array_equal(tiles[:100_000, 5, 5, 0], rows % 251)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": ["erly"]}, "Did you mean 'early'"),
        ({"layers": []}, "no layers to export"),
        ({"layers": ["broken"]}, "Every row of 'broken'"),
        ({"step": 1.5}, "whole number"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, message):
    session = Session.from_arrays({"early": EARLY, "broken": LATE * np.nan})
    with pytest.raises(ExplorerError, match=message):
        session.export_tensorboard(tmp_path / "logs", **options)
    assert not (tmp_path / "logs").exists()


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ExplorerError, match=r"Cannot write .*file"):
        Session.from_arrays({"early": EARLY}).export_tensorboard(tmp_path / "file")
