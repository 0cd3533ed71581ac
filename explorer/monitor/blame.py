"""Turn what every rank's guard saw into one message."""

from collections.abc import Callable, Mapping, Sequence

from torch import nn

from explorer.monitor.guard import Evidence, Site


def blame(
    iteration: int,
    phase: str,
    losses: Mapping[int, float],
    evidence: Sequence[Evidence],
    modules: Mapping[str, nn.Module],
    bad_parameters: Callable[[str], list[str]],
) -> tuple[str, str]:
    """The layer and the message. `losses` are the bad ones, by rank. Every rank calls `bad_parameters` alike."""

    def name_of(layer: str) -> str:
        return layer if layer in modules else layer.rpartition("#")[0]

    def describe(layer: str) -> str:
        kind = type(modules[name_of(layer)]).__name__.removeprefix("FSDP")
        return f"{layer!r} ({kind})" if layer else "the model itself"

    def on(ranks: Sequence[int]) -> str:
        return f" on rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}" if len(evidence) > 1 else ""

    during = f" of phase {phase!r}" if phase != "train" else ""
    opening = f"The loss is {next(iter(losses.values()))}{on(list(losses))} at iteration {iteration}{during}."
    seen = [(found.output.position, rank) for rank, found in enumerate(evidence) if found.output]
    if not seen:
        witness = evidence[next(iter(losses))]
        return "", f"{opening} {_loss(witness)}"

    witness = evidence[min(seen)[1]]
    output = witness.output
    assert output is not None
    first = f"The first layer whose output went bad is {describe(output.layer)}."
    if witness.input and witness.input.position < output.position:
        return output.layer, f"{opening} {first} {_bad_input(witness.input)}"
    broken = bad_parameters(name_of(output.layer))
    earlier = [(-found.earlier[0], found.earlier[1], rank) for rank, found in enumerate(evidence) if found.earlier]
    if broken and earlier:
        when, site, rank = min(earlier)
        return (
            site.layer,
            f"{opening} The first layer whose gradient went bad is {describe(site.layer)}, at iteration {-when}"
            f"{on([rank])}, while the loss was still finite. The optimizer has carried that into the weights. Look at "
            "what is done to this layer's output, such as a square root or a norm of zero.",
        )
    if broken:
        cause = f"Its input was finite, but its {' and '.join(broken)} is not. Look at the last optimizer step."
    else:
        cause = "Its input and its own parameters are finite, so look at what it computes, and for an overflow."
    return output.layer, f"{opening} {first} {cause}"


def _bad_input(site: Site) -> str:
    if site.parent is None:
        return "Its input was bad when it reached the model, so look at the batch and its transforms."
    where = f"the forward of {site.parent!r}" if site.parent else "the model's own forward"
    after = f", after {site.previous!r} returned" if site.previous else ""
    return f"Its input was bad already. That happened in {where}{after}."


def _loss(evidence: Evidence) -> str:
    if not evidence.watched:
        return "The monitor saw no training pass of the model in this step, so it cannot name a layer."
    text = "No layer's output went bad, so look at the loss function and the targets."
    if evidence.gradient:
        text += f" The first layer whose gradient went bad is {evidence.gradient.layer or 'the model itself'!r}."
    return text
