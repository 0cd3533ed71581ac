"""The three ipywidgets that pick the layer, the projection and the color."""

from collections.abc import Callable, Sequence
from functools import partial

import ipywidgets

from explorer.modules.layers import Layer
from explorer.view.colors import FIRST_UNIT
from explorer.view.state import TITLES


class Picker(ipywidgets.Dropdown):
    """Calls `choose` when Python sets its value.

    A pick in the browser goes to the view there, with no wait for the kernel, and reaches Python as the view's trait.
    """

    options: Sequence[tuple[str, str]]

    def __init__(self, description: str, options: Sequence[tuple[str, str]], choose: Callable[[str], None]) -> None:
        super().__init__(description=description, options=options)
        self.add_class("xv-picker")
        self._choose = choose
        self._following = False
        self.observe(self._changed, "value")

    def show(self, value: str, options: Sequence[tuple[str, str]] | None = None) -> None:
        """Follow the view. A value that is not on offer yet, such as the layer `fc:input`, is added."""
        self._following = True
        try:
            with self.hold_sync():
                if options is not None and list(options) != list(self.options):
                    self.options = options
                if value not in (offered for _, offered in self.options):
                    self.options = [*self.options, (value, value)]
                self.value = value
        finally:
            self._following = False

    def _changed(self, change: dict[str, str]) -> None:
        if not self._following and "index" not in self._property_lock:
            self._choose(change["new"])


def color_options(colors: Sequence[str]) -> list[tuple[str, str]]:
    return [("one unit" if color == FIRST_UNIT else color, color) for color in colors]


def layer_options(layers: Sequence[Layer]) -> list[tuple[str, str]]:
    return [(layer.name, layer.name) for layer in sorted(layers, key=lambda layer: not layer.main)]


def make_pickers(
    layers: Sequence[Layer], colors: Sequence[str], choose: Callable[[str, str], None]
) -> dict[str, Picker]:
    """By the name of the trait that each sets."""
    pickers = {
        "layer": ("Layer", layer_options(layers)),
        "method": ("Projection", [(title, method) for method, title in TITLES.items()]),
        "color": ("Color", color_options(colors)),
    }
    return {name: Picker(*arguments, partial(choose, name)) for name, arguments in pickers.items()}
