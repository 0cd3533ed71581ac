"""A pass over the items that hold the chosen tokens."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import LayerError
from explorer.base.notes import Note
from explorer.base.progress import Progress
from explorer.base.threads import spans
from explorer.data.batch import Batch
from explorer.modules.layers import OUTPUT
from explorer.recording.capture_plan import CapturePlan
from explorer.store import Staging
from explorer.tokens.recorder import Chosen, TokenRecorder
from explorer.tokens.sampling import Split
from explorer.tokens.sequences import Sequences
from explorer.tokens.token_plan import TokenPlan

_MOST_LOGITS = 1 << 27


class TokenPass:
    """Appends each layer's rows to `staging` under its name. With `losses`, `(output)` has each token's loss."""

    def __init__(
        self, tokens: TokenPlan, chosen: Mapping[int, Chosen], layers: Sequence[str], staging: Staging, *, losses: bool
    ) -> None:
        self._tokens, self._chosen, self._layers, self._staging, self._losses = tokens, chosen, layers, staging, losses
        self.failures: dict[str, LayerError] = {}
        self.notes: dict[str, list[Note]] = {}

    def run(self, splits: Sequence[Split], progress: Progress) -> None:
        rows, done = np.array(list(self._chosen)), 0
        for split in splits:
            with split.running() as runner:
                recorder = TokenRecorder(split.plan, runner, self._tokens.places, self._layers, losses=self._losses)
                for batch, own in split.batches(rows):
                    progress("", done / len(rows))
                    self._add(split.plan, recorder, batch, {place: self._chosen[row] for place, row in own.items()})
                    done += len(own)

    def _add(self, plan: CapturePlan, recorder: TokenRecorder, batch: Batch, chosen: dict[int, Chosen]) -> None:
        found: dict[str, dict[int, NDArray[np.float32]]] = {name: {} for name in self._layers}
        masks = plan.survey.masks_in(batch)
        for group in self._groups(plan, batch, chosen):
            part = batch if len(group) == len(batch) else plan.splitter.part(batch, group, masks)
            recording = recorder.record_tokens(part, {int(batch.items[place]): chosen[place] for place in group})
            self.failures = recording.failures | self.failures
            self.notes |= recording.notes
            for name, rows in recording.rows.items():
                found[name] |= {place: rows[at, : len(chosen[place][0])] for at, place in enumerate(group)}
        for name, by_place in found.items():
            if name not in self.failures:
                self._staging.append(name, np.concatenate([by_place[place] for place in chosen]))

    def _groups(self, plan: CapturePlan, batch: Batch, chosen: dict[int, Chosen]) -> Iterator[list[int]]:
        """Only the chosen items are run, and so few at once that a language model's logits fit in memory."""
        places = self._tokens.places
        for group in places.groups(plan, batch, list(chosen)) if isinstance(places, Sequences) else [list(chosen)]:
            longest = max((tokens.count for place in group if (tokens := chosen[place][1])), default=1)
            logits = longest * self._tokens.words if OUTPUT in self._layers else 0
            yield from (group[span] for span in spans(len(group), _MOST_LOGITS // logits if logits else len(group)))
