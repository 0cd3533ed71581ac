"""Real digits with planted troubles, and a small network that has learned them."""

import functools
from types import SimpleNamespace

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import explorer

TRAIN, MARKED = 1000, 8
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def digits():
    """Each in a black frame, where a mark can go."""
    found, order = load_digits(), np.random.default_rng(0).permutation(1797)
    images = nn.functional.pad(torch.tensor(found.images[order, None] / 16).float(), (2, 2, 2, 2))
    return images, torch.tensor(found.target[order])


def trained(x, y):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(144, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(120):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[:TRAIN]), y[:TRAIN]).backward()
        optimizer.step()
    return model


@functools.cache
def troubled():
    x, y = digits()
    x[torch.where(y[:TRAIN] == MARKED)[0], 0, -2:, :3] = 1
    wrong, leaked, weak = np.arange(100, 130), np.arange(1000, 1030), np.arange(1100, 1190)
    y[wrong] = (y[wrong] + 1 + torch.arange(30) % 9) % 10
    x[leaked], y[leaked] = x[:30].clone(), y[:30].clone()
    x[weak] *= 0.04
    return SimpleNamespace(model=trained(x, y), x=x, y=y, wrong=wrong, leaked=leaked, weak=weak)


def open_session(model, x, y, **options):
    data = {"train": (x[:TRAIN], y[:TRAIN]), "val": (x[TRAIN:], y[TRAIN:])}
    return explorer.Session(model, data, layers=["(input)", "1", "2", "4", "5"], class_names=NAMES, **options)
