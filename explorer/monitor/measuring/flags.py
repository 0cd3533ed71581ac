"""Signs of trouble in one step's statistics."""

from collections.abc import Mapping

from explorer.monitor.measuring.activation_statistics import Key
from explorer.monitor.measuring.tensor_summary import TensorSummary

# A layer whose gradient is this far below another's barely moves under one learning rate.
_SMALLEST_SHARE = 1e-5

ADVICE = {
    "dead": "Nothing above zero leaves the layer. Try a lower learning rate, or check its initialization.",
    "vanishing": "The weight gradient is too small to train the layer. Try normalization or residual connections.",
    "exploding": "The weight gradient is very large. Try a lower learning rate or clipping. "
    "If a GradScaler is at work, pass it as scaler=.",
    "non-finite": "The gradient holds NaN or infinity. If a GradScaler is at work, pass it as scaler=.",
}


def find_flags(rows: Mapping[Key, TensorSummary], limits: tuple[float, float], first_step: bool) -> dict[Key, str]:
    """A flag for each row that earns one. `limits` bound a healthy weight gradient's norm."""
    flags = {(layer, "output"): "dead" for layer, tensor in rows if tensor == "output" and _is_dead(rows, layer)}
    gradients = {key: row for key, row in rows.items() if key[1].endswith("_grad")}
    broken = {key: "non-finite" for key, row in gradients.items() if row.finite < row.count}
    norms = {key: row.norm for key, row in gradients.items() if key[1] != "output_grad" and key not in broken}
    low, high = limits
    floor = max(low, _SMALLEST_SHARE * max((norm for norm in norms.values() if norm <= high), default=0))
    for key, norm in norms.items():
        # Before a layer that starts at zero (LoRA, zero_init_residual), the first gradients are zero by design.
        if norm < floor and (key[0], "output") not in flags and not (first_step and norm == 0):
            flags[key] = "vanishing"
        elif norm > high:
            flags[key] = "exploding"
    return flags | broken


def _is_dead(rows: Mapping[Key, TensorSummary], layer: str) -> bool:
    output, gradient, update = (rows.get((layer, tensor)) for tensor in ("output", "output_grad", "weight_grad"))
    assert output is not None
    if output.zeros == output.count:
        return update is None or update.zeros == update.count
    # A ReLU after it lets nothing through, either way.
    return output.high <= 0 and gradient is not None and gradient.zeros == gradient.count
