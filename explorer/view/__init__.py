"""The widget, and what it shares with the exports.

A `State` says what is being looked at. `wants` turns it into `Request`s, a `Supplier` makes each request's parcel, and
the code in static/ draws from whatever parcels it has. A live `View` makes them in a worker; an export makes them all.
"""

from explorer.view.view import View

__all__ = ["View"]
