"""The lists of layers that the view goes through."""

from collections.abc import Iterable

from explorer.modules.layers import RECEIVED, Layer
from explorer.sources.source import Source


def main_layers(source: Source) -> list[str]:
    return [layer.name for layer in source.layers if layer.main] or [source.default_layer]


def known_layers(source: Source, also: Iterable[str] = ()) -> list[Layer]:
    """The source's layers in running order, with those of `also` that it does not list: `fc:input` precedes `fc`."""
    also, layers = set(also), []
    listed = {layer.name for layer in source.layers}
    for layer in source.layers:
        if (received := layer.name + RECEIVED) in also and received not in listed:
            layers.append(Layer(received, f"input of {layer.type}", ()))
        layers.append(layer)
    return layers
