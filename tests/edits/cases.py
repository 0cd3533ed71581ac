"""Real digits with some wrong labels, and a small model that has learned them."""

import csv
import functools
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

from explorer import Session

_DIGITS = load_digits(n_class=4)
IMAGES = torch.tensor(_DIGITS.images[:240, None] / 16).float()
TRUTH = torch.tensor(_DIGITS.target[:240])
X, Y = IMAGES[:120], TRUTH[:120].clone()
WRONG = [3, 17, 40, 41, 77, 118]
Y[WRONG] = (Y[WRONG] + 1) % 4
NAMES = ["zero", "one", "two", "three"]


@functools.cache
def classifier(steps=25):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.Tanh(), nn.Linear(12, 4))
    optimizer = torch.optim.Adam(model.parameters(), 2e-2)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(IMAGES), TRUTH).backward()
        optimizer.step()
    return model.eval()


def explore(data=(X, Y), **options):
    return Session(classifier(), data, **options)


def from_arrays(**options):
    return Session.from_arrays({"pixels": X}, **{"labels": Y, "images": X, **options})


def losses(images, labels, model=None):
    return nn.functional.cross_entropy((model or classifier())(images), labels, reduction="none").detach().numpy()


def lines_in(path="edits.csv"):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_csv(lines, path="edits.csv", encoding="utf-8", **dialect):
    with Path(path).open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(lines[0]), **dialect)
        writer.writeheader()
        writer.writerows(lines)


def decisions(session):
    """The edits as a set of (item, action, value)."""
    return set(session.edits[["item", "action", "value"]].itertuples(index=False, name=None))
