"""What `freeze=` means: which parameters lose their gradients, and until which iteration."""

from collections.abc import Mapping

from explorer.base.errors import ExplorerError, LayerError
from explorer.base.wording import did_you_mean, some
from explorer.modules.parameters import FlatSlice, LayerParameters, Parameter
from explorer.monitor.option_checks import check_count


def frozen_until(freeze: Mapping[str, int], layers: LayerParameters) -> dict[Parameter, int]:
    """For each parameter that `freeze` names, the first iteration in which it trains."""
    parameters = {f"{layer}.{name}".lstrip("."): one for layer, own in layers.items() for name, one in own.items()}
    if not isinstance(freeze, Mapping):
        raise ExplorerError(f"freeze takes a dict such as {{'head.weight': 300}}, not {freeze!r}.")
    until: dict[Parameter, int] = {}
    for name, iterations in freeze.items():
        if name not in parameters:
            raise LayerError(_unknown(str(name), list(parameters)))
        until[parameters[name]] = check_count(f"freeze[{name!r}]", iterations, 0)
    for name in freeze:
        if isinstance(mine := parameters[name], FlatSlice):
            joined = {other: theirs for other, theirs in parameters.items() if theirs.leaf is mine.leaf}
            if others := [other for other, theirs in joined.items() if until.get(theirs, 0) != until[mine]]:
                raise ExplorerError(
                    f"{name!r} cannot be frozen alone: FSDP has put it in one flat parameter with "
                    f"{some(map(repr, others), 4)}. "
                    "Pass use_orig_params=True to FSDP, or wrap that layer by itself and freeze all of its parameters."
                )
    return until


def _unknown(name: str, known: list[str]) -> str:
    inside = [other for other in known if other.startswith(f"{name}.")]
    if inside:
        return f"freeze takes parameters, and {name!r} is a layer. Its parameters are {some(map(repr, inside), 4)}."
    near = [other for other in known if name.endswith(f".{other}") or other.endswith(f".{name}")]
    hint = f" Did you mean {some(map(repr, near), 4)}?" if near else did_you_mean(name, known)
    hint = hint or f" The model has {some(map(repr, known), 4) or 'no parameters'}."
    return f"No parameter {name!r} to freeze.{hint} Names are those of the unwrapped model's named_parameters()."
