"""Real activations to project: the hidden layers of a small network, trained here on MNIST or Fashion-MNIST."""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_idx(folder: Path, kind: str) -> NDArray[np.uint8]:
    """Every `images` or `labels` IDX file in a folder as one array, test set first."""
    files = sorted(folder.glob(f"*-{kind}-idx*"))
    if not files:
        raise SystemExit(f"{folder} holds no IDX files named like t10k-{kind}-idx*.")
    raw = [gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes() for file in files]
    values = np.concatenate([np.frombuffer(data, np.uint8, offset=4 + 4 * data[3]) for data in raw])
    return values.reshape(-1, 28, 28) if kind == "images" else values


def write_activations(folder: Path, rows: int, width: int, path: Path) -> None:
    """Save the second ReLU of a 784-512-`width`-10 network. Rows past the data's end see its images shifted."""
    import torch
    from torch import nn

    images = torch.tensor(read_idx(folder, "images")) / 255
    labels = torch.tensor(read_idx(folder, "labels")).long()
    torch.manual_seed(0)
    body = nn.Sequential(nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, width), nn.ReLU())
    model = nn.Sequential(body, nn.Linear(width, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for batch in torch.randint(len(images), (600, 128)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()

    shifts = sorted(((x, y) for x in range(-5, 6) for y in range(-5, 6)), key=lambda shift: np.hypot(*shift))
    with torch.no_grad():
        passes = [body(images[:rows].roll(shift, (1, 2))) for shift in shifts[: -(-rows // len(images))]]
    np.save(path, torch.cat(passes)[:rows].numpy())


def write_sentence_embeddings(folder: Path, rows: int, width: int, path: Path) -> None:
    """Save all-MiniLM-L6-v2's embeddings of definitions and examples from WordNet's data files."""
    from sentence_transformers import SentenceTransformer

    lines = [line for file in sorted(folder.glob("data.*")) for line in file.read_text().splitlines()]
    glosses = sorted({part.strip(' "') for line in lines for part in line.partition(" | ")[2].split(";")})
    sentences = np.random.default_rng(0).permutation([text for text in glosses if len(text) > 20])[:rows].tolist()
    np.save(path, SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(sentences, batch_size=128))
