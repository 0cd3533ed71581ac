"""A small trained network on real digits, with awkward metadata, for the view's and the exports' tests."""

import os
import tempfile

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn

import explorer

ROWS = 300
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
HOSTILE = '</script><img src=x onerror="window.hacked=1"><b>&amp;'
FORMULA = "=SUM(A1:A9)"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(64, 32), nn.ReLU())
        self.second = nn.Sequential(nn.Linear(32, 16), nn.Tanh())
        self.fc = nn.Linear(16, 10)

    def forward(self, images):
        return self.fc(self.second(self.first(images.flatten(1))))


def digits():
    found = load_digits()
    return torch.tensor(found.images[:ROWS, None] / 16).float(), torch.tensor(found.target[:ROWS])


def metadata():
    rows = np.arange(ROWS)
    return pd.DataFrame(
        {
            "writer": np.array(["Ann Lee", HOSTILE, FORMULA, None], object)[rows % 4],
            "ink": np.where(rows % 10 == 0, np.nan, rows / 100),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rows, "D"),
        }
    )


def train(folder):
    """Save `step=10.pt` and `step=25.pt`, at which the network still makes mistakes."""
    torch.manual_seed(0)
    model, (images, labels) = Net(), digits()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for step in range(1, 26):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        if step in (10, 25):
            torch.save(model.state_dict(), folder / f"step={step}.pt")
    return folder


def open_session(run, **options):
    options = {"layers": ["first", "second", "fc"], "class_names": NAMES, "metadata": metadata(), **options}
    # A cache of its own, since what other tests have captured would count as captured here.
    cache = tempfile.mkdtemp(dir=os.environ["EXPLORER_CACHE"])
    return explorer.Session(Net(), digits(), checkpoint=run, cache=cache, **options)
