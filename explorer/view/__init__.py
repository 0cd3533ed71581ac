"""The widget, and what it shares with the exports.

A `State` says what is being looked at. `schedule` turns it into `Request`s, whose kinds are listed in `kinds`. A
`Backend` computes each request's result, and the code in static/ draws from whatever results it has. A live `View`
computes them in a worker thread; an export computes them all beforehand.
"""

from explorer.view.snapshot import ViewSnapshot
from explorer.view.view import View

__all__ = ["View", "ViewSnapshot"]
