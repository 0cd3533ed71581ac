"""The law of capture, on models and loaders put together at random: a row is what its item gives alone, or refused."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset

from explorer import ExplorerError, Session

WIDTH = 8
SEEDS = [*range(30), 91]


class Embed(nn.Module):
    def __init__(self, positions):
        super().__init__()
        self.words, self.positions = nn.Embedding(40, WIDTH), nn.Embedding(40, WIDTH) if positions else None

    def forward(self, ids):
        words = self.words(ids)
        return words if self.positions is None else words + self.positions(torch.arange(ids.shape[1]))


class Attend(nn.Module):
    """Attention that heeds the mask or not, and runs tokens first or not."""

    def __init__(self, masked, batch_first):
        super().__init__()
        self.masked, self.attention = masked, nn.MultiheadAttention(WIDTH, 2, batch_first=batch_first)

    def forward(self, x, real):
        turn = (lambda t: t) if self.attention.batch_first else (lambda t: t.transpose(0, 1))
        x = turn(x)
        return turn(x + self.attention(x, x, x, key_padding_mask=~real if self.masked else None)[0]), real


class Convolve(nn.Module):
    """Mixes padding in, and with a stride is no longer as long as the mask."""

    def __init__(self, stride):
        super().__init__()
        self.conv = nn.Conv1d(WIDTH, WIDTH, 3, stride, 1)

    def forward(self, x, real):
        return self.conv(x.transpose(1, 2)).transpose(1, 2), real[:, :: self.conv.stride[0]]


class Recur(nn.Module):
    def __init__(self, both_ways):
        super().__init__()
        self.gru = nn.GRU(WIDTH, WIDTH // (1 + both_ways), batch_first=True, bidirectional=both_ways)

    def forward(self, x, real):
        return self.gru(x)[0], real


class Fold(nn.Module):
    """Gives its layer the batch's tokens or two views of it in some order, and then undoes that."""

    def __init__(self, order):
        super().__init__()
        self.order, self.linear = order, nn.Linear(WIDTH, WIDTH)

    def forward(self, x, real):
        if self.order in ("items first", "tokens first"):
            turned = x if self.order == "items first" else x.transpose(0, 1)
            y = self.linear(turned.flatten(0, 1)).view(turned.shape)
            return (y if self.order == "items first" else y.transpose(0, 1)), real
        if self.order == "sorted":
            order = real.sum(1).argsort(descending=True, stable=True)
            return self.linear(x[order])[order.argsort()], real
        turn = (lambda t: t.flip(0)) if self.order == "mirrored views" else (lambda t: t)
        one, other = self.linear(torch.cat([x, turn(x.tanh())])).chunk(2)
        return one + turn(other), real


class Gather(nn.Module):
    """Adds its result to the dict that it is given."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)

    def forward(self, features):
        return features | {"states": self.linear(features["tokens"])}


class Tower(nn.Module):
    def __init__(self, draw, dict_outputs):
        super().__init__()
        parts = [
            lambda: Attend(draw.random() < 0.8, draw.random() < 0.5),
            lambda: Convolve(draw.choice([1, 2])),
            lambda: Recur(draw.random() < 0.5),
            lambda: Fold(draw.choice(["items first", "tokens first", "views", "mirrored views", "sorted"])),
        ]
        self.embed = Embed(positions=draw.random() < 0.5)
        self.blocks = nn.ModuleList(draw.choices(parts, [3, 1, 1, 3])[0]() for _ in range(draw.randint(1, 3)))
        self.gather = Gather() if dict_outputs else None

    def forward(self, ids, real):
        x = self.embed(ids)
        for block in self.blocks:
            x, real = block(x, real)
        x = x if self.gather is None else self.gather({"ids": ids, "tokens": x})["states"]
        return (x * real[..., None]).sum(1) / real.sum(1, keepdim=True)


class Model(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.dict_outputs = draw.random() < 0.4
        self.text, self.patches, self.head = Tower(draw, self.dict_outputs), nn.Linear(3, WIDTH), nn.Linear(WIDTH, 4)

    def forward(self, input_ids, patches, attention_mask=None):
        real = input_ids != 0 if attention_mask is None else attention_mask.bool()
        scores = self.head(self.text(input_ids, real) + self.patches(patches).mean(1))
        return {"ids": input_ids, "scores": scores} if self.dict_outputs else scores


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def make_case(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    model = Model(draw).to(draw.choice([torch.float32, torch.float32, torch.bfloat16, torch.float64])).eval()
    count, longest, size = draw.randint(9, 22), draw.randint(3, 9), draw.choice([1, 2, 3, 4, 5, 8])
    lengths = [draw.randint(1, longest) for _ in range(count)]
    if draw.random() < 0.3:  # Padding turns up only late in the data.
        lengths[: count // 2] = [longest] * (count // 2)
    # As many patches as the longest text has tokens, so that the text's mask would fit them.
    items = [{"input_ids": torch.randint(1, 40, (n,)), "patches": torch.randn(max(lengths), 3)} for n in lengths]
    side, form = draw.choice(["left", "right"]), draw.choice(["loader", "stream", "batches", "columns", "forward"])
    with_mask = form in ("batches", "columns") or draw.random() < 0.6

    def pad(batch):
        turn = (lambda t: t.flip(-1)) if side == "left" else (lambda t: t)
        ids = turn(pad_sequence([turn(item["input_ids"]) for item in batch], batch_first=True))
        masks = {"attention_mask": (ids != 0).long()} if with_mask else {}
        return {"input_ids": ids, "patches": torch.stack([item["patches"] for item in batch]), **masks}

    def pad_and_run(model, numbers):
        batch = pad([items[int(number)] for number in numbers])
        return model(**batch | {"patches": batch["patches"].to(model.head.weight.dtype)})

    data, options = {
        "loader": lambda: (DataLoader(items, size, collate_fn=pad), {}),
        "stream": lambda: (DataLoader(Stream(items), size, collate_fn=pad), {}),
        "batches": lambda: ([pad(items[at : at + size]) for at in range(0, count, size)], {}),
        "columns": lambda: (pad(items), {"batch_size": size}),
        "forward": lambda: (
            [str(at).zfill(2 + length) for at, length in enumerate(lengths)],
            {"batch_size": size, "forward": pad_and_run},
        ),
    }[form]()
    return model, items, data, options | {"pool": draw.choice(["mean", "mean", "max"])}


def alone(model, items, pool):
    """Each module's output for each item, by plain hooks. With one item, every axis but the channels' is pooled."""
    rows = {}

    def keep(name, module, output):
        output = output[0] if isinstance(output, tuple) else output
        output = list(output.values())[-1] if isinstance(output, dict) else output
        values = (output.transpose(1, 2) if isinstance(module, nn.Conv1d) else output).float().flatten(0, -2)
        rows.setdefault(name or "(output)", []).append(values.mean(0) if pool == "mean" else values.amax(0))

    hooks = [
        m.register_forward_hook(lambda m, _, out, name=name: keep(name, m, out)) for name, m in model.named_modules()
    ]
    with torch.no_grad():
        for item in items:
            model(item["input_ids"][None], item["patches"][None].to(model.head.weight.dtype))
    for hook in hooks:
        hook.remove()
    return {name: torch.stack(found).numpy() for name, found in rows.items() if "positions" not in name}


def outcomes(seed):
    model, items, data, options = make_case(seed)
    expected = alone(model, items, options["pool"])
    tolerance = 0.06 if model.head.weight.dtype == torch.bfloat16 else 1e-3
    session, counts = Session(model, data, **options), Counter()
    later = [name for name in expected if name not in session._source.captured()]
    for name in [name for name in expected if name not in later] + random.Random(seed).sample(
        later, min(2, len(later))
    ):
        try:
            found = session.activations(name)
        except ExplorerError:
            counts["refused"] += 1
            continue
        slack = tolerance * np.abs(expected[name]).max()
        np.testing.assert_allclose(found, expected[name], rtol=0, atol=slack, err_msg=f"layer {name}, seed {seed}")
        counts["right"] += 1
    return counts


@pytest.mark.filterwarnings("error:The model mixes")
@pytest.mark.parametrize(
    "seeds", [SEEDS[-16:], pytest.param(SEEDS[:-16], marks=pytest.mark.long)], ids=["some", "more"]
)
def test_every_row_is_its_item_run_alone_or_is_refused(seeds):
    counts = sum(map(outcomes, seeds), Counter())
    assert counts["refused"] < 0.05 * counts["right"]
