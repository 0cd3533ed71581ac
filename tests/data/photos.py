"""Image files whose red level tells which one a row was read from."""

import numpy as np
from PIL import Image
from torch import nn

from explorer import Session


def write_photos(folder, names, first=1):
    for number, name in enumerate(names, first):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 0, 0)).save(folder / name)
    return [str(folder / name) for name in names]


def red_of(path):
    with Image.open(path) as image:
        return image.getpixel((0, 0))[0]


def explore(data, **options):
    return Session(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), data, **options)


def reds_seen(session):
    """What the model got for each row."""
    return np.rint(session.activations("1")[:, 0] * 255).astype(int).tolist()
