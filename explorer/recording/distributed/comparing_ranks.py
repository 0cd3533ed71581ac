"""Checking that the ranks have one data set and one model, and finding which of them can take different batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from explorer.base.errors import DataError
from explorer.base.hashing import digest
from explorer.data.batch import Batch
from explorer.data.feed import Feed
from explorer.modules.calls import following
from explorer.modules.layers import OUTPUT
from explorer.modules.ranks import Ranks
from explorer.modules.trees import leaves
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.distributed.rank_runner import RankRunner, different_models
from explorer.recording.survey.axes import alike, sample_values


@dataclass(frozen=True)
class Share:
    """This rank takes batch `start` and every `step`-th after it."""

    start: int
    step: int
    sends: bool
    """Ranks that run one batch between them leave the sending to the first."""
    partial: frozenset[str]
    """The layers of whose output each of those ranks sees only a part."""


def check_same_data(ranks: Ranks, feed: Feed) -> bool:
    """Refuse data that differs by rank. Returns False for data with randomness that no seed reaches."""
    with ranks.together():
        mine = (feed.rows, feed.batch_size), _fingerprints(feed.sample()), feed.probes()[0].items.tolist()
    sizes, samples, probed = zip(*ranks.all_gather(mine), strict=True)
    if len(set(sizes)) > 1:
        raise different_data(f"their numbers of rows and batch sizes are {list(sizes)}")
    if all(all(_matches(samples[0], sample)) for sample in samples) and probed.count(probed[0]) == ranks.size:
        return True
    if feed.rows is not None and probed.count(probed[0]) == ranks.size:
        # A transform with a generator of its own. The parts that it leaves alone, such as labels, must still agree.
        with ranks.together():
            once, again = (_fingerprints([next(feed.batches())]) for _ in range(2))
        firsts, steady = zip(*ranks.all_gather((once, _matches(once, again))), strict=True)
        random = ~np.all(steady, axis=0) if len(set(map(len, steady))) == 1 else np.array(False)
        if random.any() and all((random | _matches(firsts[0], first)).all() for first in firsts):
            return False
    raise different_data("their first items differ")


def different_data(how: str) -> DataError:
    return DataError(
        f"the ranks were given different data: {how}. Give every rank the whole data set, in the same order, "
        "and the capture will split it. A DataLoader with a DistributedSampler counts as the whole set."
    )


def share_out(ranks: Ranks, runner: RankRunner, plan: CapturePlan, *, steady: bool) -> Share:
    """Compare what the ranks' models made of the same probe, and split the batches between them."""
    with ranks.together():
        peers = _tensor_parallel_peers(runner, plan.feed.probes()[0]) | {ranks.rank}
    seen = {name: plan.survey.probed[name] for name in (*plan.main, OUTPUT) if name in plan.survey.probed}
    mine = peers, {name: one.sample_values for name, one in seen.items()}, plan.feed.batch_size
    groups, sampled, batch_sizes = zip(*ranks.all_gather(mine), strict=True)
    if len(set(batch_sizes)) > 1 or any(other.keys() != sampled[0].keys() for other in sampled):
        raise different_models("their layers differ, or treat a batch differently")
    tolerance = plan.survey.tolerance
    differing = [name for name in seen if not all(alike(sampled[0][name], one[name], tolerance) for one in sampled)]
    if all(len(group) == 1 for group in groups):
        if differing and steady:
            raise different_models(f"the same items give different values at layer {differing[0]!r}")
        return Share(ranks.rank, ranks.size, True, frozenset())
    if not steady:
        raise different_data("it is random, and tensor-parallel ranks must see the very same batches")
    if any(groups[peer] != group for group in groups for peer in group):
        groups = (set(range(ranks.size)),) * ranks.size  # Meshes that overlap tie everyone together.
    leaders = sorted({min(group) for group in groups})
    leader = min(groups[ranks.rank])
    return Share(leaders.index(leader), len(leaders), leader == ranks.rank, frozenset(differing))


def _tensor_parallel_peers(runner: RankRunner, probe: Batch) -> set[int]:
    """FSDP gathers a layer's weights before it runs. Any that are still spread out then are run by several ranks."""
    peers: set[int] = set()

    def enter(call: str, module: nn.Module, *inputs: Any) -> None:
        for weight in module.parameters(recurse=False):
            if (mesh := getattr(weight, "device_mesh", None)) is not None:
                peers.update(mesh.mesh.flatten().tolist())

    if runner.sharded:
        with runner.evaluating(), following(runner.layers, enter):
            runner.run(probe)
    return peers


def _fingerprints(batches: list[Batch]) -> list[Any]:
    """Floats are compared loosely, since two machines may round a resized picture differently."""
    return [
        sample_values(leaf) if isinstance(leaf, Tensor) and leaf.is_floating_point() else _exact_fingerprint(leaf)
        for batch in batches
        for leaf in leaves(batch.content)
    ]


def _exact_fingerprint(leaf: Any) -> str:
    return digest(leaf) if isinstance(leaf, Tensor | str | int | float) else ""


def _matches(ours: list[Any], theirs: list[Any]) -> list[bool]:
    if len(ours) != len(theirs):
        return [False]
    return [
        alike(one, other, 1e-4) if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) else one == other
        for one, other in zip(ours, theirs, strict=True)
    ]
