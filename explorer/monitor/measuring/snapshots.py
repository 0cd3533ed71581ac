"""One recorded step, put together from every rank's activations and the whole weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from explorer.modules.parameters import LayerParameters, Parameter
from explorer.modules.ranks import Ranks
from explorer.monitor.measuring.activation_statistics import ActivationStatistics, Key
from explorer.monitor.measuring.flags import find_flags
from explorer.monitor.measuring.tensor_summary import SAMPLE_SIZE, STATISTICS, Metric, TensorSummary, merge, summarize
from explorer.monitor.results.run_history import MODEL, RowLabel, Snapshot

_ORDER = {"input": 0, "output": 1, "output_grad": 2}


@dataclass(frozen=True)
class SnapshotMaker:
    model: nn.Module
    layers: Mapping[str, nn.Module]
    metrics: Mapping[str, Metric]
    limits: tuple[float, float]
    scaler: Any
    ranks: Ranks

    def start(self) -> ActivationStatistics:
        return ActivationStatistics(self.layers, self.metrics, self._scale, self.model.training)

    def snapshot(
        self, step: int, loss: float, activations: ActivationStatistics, parameters: LayerParameters
    ) -> Snapshot:
        """Every rank calls this, and gets the same answer."""
        most = max(256, SAMPLE_SIZE // self.ranks.size)
        gathered = self.ranks.all_gather((loss, {key: row.thinned(most) for key, row in activations.result().items()}))
        rows: dict[Key, TensorSummary] = {}
        for _, found in gathered:
            rows |= {key: merge(rows[key], row) if key in rows else row for key, row in found.items()}
        rows |= self._weights(parameters)

        flags = find_flags(rows, self.limits, first_step=step == 0)
        if self.scaler:
            # The scaler finds its scale by overflowing, and skips those steps.
            flags = {key: flag for key, flag in flags.items() if flag != "non-finite"}
        position = {layer: index for index, layer in enumerate(dict.fromkeys(layer for layer, _ in rows))}
        keys = sorted(rows, key=lambda key: (position[key[0]], _ORDER.get(key[1], len(_ORDER))))
        labels = tuple(RowLabel(*key, ",".join(sorted(rows[key].estimated)), flags.get(key, "")) for key in keys)
        values = np.array([rows[key].values() for key in keys], np.float64)
        mean_loss = sum(theirs for theirs, _ in gathered) / len(gathered)
        return Snapshot(step, mean_loss, labels, values.reshape(len(keys), len(STATISTICS) + len(self.metrics)))

    def _weights(self, parameters: LayerParameters) -> dict[Key, TensorSummary]:
        rows = {}
        optimizers = self.scaler._per_optimizer_states.values() if self.scaler else ()
        scale = self._scale() if all(state["stage"].name == "READY" for state in optimizers) else 1
        for name, module in self.layers.items():
            for tensor, members in _weights_of(name, module, parameters).items():
                for gradient in (False, True):
                    found = [whole for member in members if (whole := member.whole(gradient)) is not None]
                    if not sum(part.numel() for part in found):
                        continue
                    joined = found[0] if len(found) == 1 else torch.cat([part.flatten() for part in found])
                    if gradient and scale != 1:
                        joined = joined.float() / scale
                    rows[name or MODEL, tensor + "_grad" * gradient] = summarize(joined, self.metrics, whole=True)
        return rows

    def _scale(self) -> float:
        return self.scaler.get_scale() if self.scaler else 1


def _weights_of(name: str, module: nn.Module, parameters: LayerParameters) -> dict[str, list[Parameter]]:
    """A layer's weights, by the name of their row. The matrices of a recurrent layer share the row "weight"."""
    own = {attribute: parameter for attribute, parameter in parameters[name].items() if "bias" not in attribute}
    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return {"weight": list(own.values())}
    # Reading `module.weight` would run the parametrization, and spectral norm's moves its buffers.
    originals = parameters.get(f"{name}.parametrizations.weight".lstrip("."), {})
    own |= {f"weight_{attribute}": parameter for attribute, parameter in originals.items()}
    return {attribute: [parameter] for attribute, parameter in own.items()}
