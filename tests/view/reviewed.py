"""Digits in two splits, with some wrong labels and some copies, for the tests of editing in a view."""

import numpy as np
import pandas as pd

import explorer
from tests.view import digits

TRAIN = 200
WRONG = [3, 41, 77, 120, 155, 168, 230, 271]
"""Rows whose label is that of the next class."""


def data():
    images, labels = digits.digits()
    labels[WRONG] = (labels[WRONG] + 1) % 10
    images[-2:], labels[-2:] = images[:2], labels[:2]
    return {"train": (images[:TRAIN], labels[:TRAIN]), "val": (images[TRAIN:], labels[TRAIN:])}


def open_session(run, edits):
    options = {"layers": ["second", "fc"], "class_names": digits.NAMES, "edits": edits}
    return explorer.Session(digits.Net(), data(), checkpoint=f"{run}/step=25.pt", **options)


def decisions(path):
    """The lines of an edits file as (row, action, value), read by pandas alone."""
    lines = pd.read_csv(path, dtype=str, keep_default_na=False)
    rows = lines["item"].astype(int) + np.where(lines["split"] == "val", TRAIN, 0)
    return list(zip(rows, lines["action"], lines["value"], strict=True))
