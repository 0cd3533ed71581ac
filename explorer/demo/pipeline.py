"""`explorer demo`: from digits, through sharded checkpoints, to one HTML file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from explorer.base.errors import CheckpointError
from explorer.checkpoints import find_series, load_checkpoint
from explorer.demo.digits import Digits, load_digits
from explorer.demo.launch import GATHERED, train
from explorer.demo.model import build_model

_PAGE = "explorer.html"

_MOST_ROWS = 10_000
# Each costs a layout for every method and epoch, so the page has one for each stage and no more.
_LAYERS = ("(input)", "layer1", "layer2", "layer3", "global_pool", "fc")


def run(data: str, out: Path, epochs: int | None) -> Path:
    """Train, check the shards against the gathered weights, capture, project and export. Returns the page's path."""
    from explorer.session import Session  # Not at the top, where each rank would spend a second on it.

    digits = load_digits(data)
    out = Path(out).expanduser()
    print(f"Training a ResNet under FSDP on two CPU ranks, on {np.sum(~digits.held_out):,} of {len(digits):,} images")
    checkpoints = train(digits, out, epochs)

    model = build_model(len(digits.classes))
    name, _ = find_series(checkpoints)[-1]
    _load_and_check(model, checkpoints / name, out / GATHERED)
    print(f"The shards of {name} equal the state dict gathered on rank 0, bit for bit")
    held_out = digits.subset(digits.held_out)
    if len(held_out):
        print(f"Accuracy on the {len(held_out):,} images that it did not train on: {_accuracy(model, held_out):.2%}")

    splits = {"train": digits.subset(~digits.held_out), "val": held_out} if len(held_out) else digits
    options: dict[str, Any] = {"layers": _LAYERS, "limit": _MOST_ROWS // 2, "class_names": digits.classes}
    with Session(model, splits, checkpoint=checkpoints, **options) as session:
        print(f"Projecting and scoring {len(_LAYERS)} layers at each of {len(session.checkpoints)} checkpoints")
        session.export_html(out / _PAGE, layer="global_pool")
    print(f"Wrote {out / _PAGE}. Open it in a browser: it needs no network.")
    return out / _PAGE


def _load_and_check(model: torch.nn.Module, shards: Path, gathered: Path) -> None:
    load_checkpoint(model, shards)
    loaded, expected = model.state_dict(), torch.load(gathered, weights_only=True)
    for key in sorted(loaded.keys() | expected.keys()):
        if key not in loaded or key not in expected or not torch.equal(loaded[key], expected[key]):
            raise CheckpointError(f"{key} differs between {shards} and {gathered}. Run the demo again.")


@torch.no_grad()
def _accuracy(model: torch.nn.Module, digits: Digits) -> float:
    model.eval()
    batches = torch.utils.data.DataLoader(digits, batch_size=256)
    return sum(int((model(images).argmax(1) == labels).sum()) for images, labels in batches) / len(digits)
