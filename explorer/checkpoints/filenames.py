"""What a file's name says: its rank, and the kind of file that it is."""

import re
from collections.abc import Sequence
from pathlib import Path

from explorer.base.errors import CheckpointError
from explorer.base.training_order import NUMBER, numbers
from explorer.base.wording import some

RANK = re.compile(r"(?<![a-z])(?<!mp_)(?:global_?)?(?:rank|shard)[-_=. ]?([0-9]+)", re.IGNORECASE)


def template(path: Path | str) -> str:
    """The path with its numbers blanked. Files of one kind in a run share it."""
    return NUMBER.sub("#", str(path))


def by_rank(paths: Sequence[Path]) -> dict[int, Path]:
    """Number files whose contents do not give their rank, by the one number in which their names differ."""
    labelled = [RANK.findall(path.name) for path in paths]
    if all(labelled) and len({int(found[-1]) for found in labelled}) == len(paths):
        ranks = [int(found[-1]) for found in labelled]
    elif len(paths) == 1:
        ranks = [0]
    else:
        columns = list(zip(*(numbers(path) for path in paths), strict=False))
        varying = [column for column in columns if len(set(column)) > 1]
        if len({template(path) for path in paths}) > 1 or len(varying) != 1 or len(set(varying[0])) < len(paths):
            raise CheckpointError(
                f"Only their names can give the ranks of {some(paths)}, and they do not. "
                "Name them alike, but for the number of the rank: shard0.pt, shard1.pt."
            )
        ranks = list(varying[0])
    return dict(sorted(zip(ranks, paths, strict=True)))
