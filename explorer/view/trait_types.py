"""The kinds of trait that a `View` has."""

from dataclasses import replace
from typing import Any

import traitlets

from explorer.view.given_color import is_values, with_color


class Checked(traitlets.TraitType):  # type: ignore[type-arg]  # Colab's traitlets 5.7 has no generic traits.
    """Takes what its validator does. Unlike `Any`, it shows None to the validator too."""


class Color(Checked):
    """A name, or values for which the view is redrawn with one more column."""

    def set(self, view: Any, color: Any) -> None:
        if is_values(color):
            study, name = with_color(view._backend.study, color)
            view._switch(study, replace(view._state(), color=name), view._backend.custom_pool)
        else:
            super().set(view, color)


class Selection(Checked):
    """Tells the view's `on_unseen_read` when it is read before anyone has seen the view or set it."""

    def get(self, view: Any, kind: Any = None) -> Any:
        if view.on_unseen_read is not None and not view._shown:
            view.on_unseen_read(view)
        return super().get(view, kind)

    def set(self, view: Any, rows: Any) -> None:
        view.on_unseen_read = None
        super().set(view, rows)
