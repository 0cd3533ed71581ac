"""The rows that are in play in a view: those that the filter and Project alone leave."""

import warnings

import numpy as np
from numpy.typing import NDArray

from explorer.modules.layers import Pool
from explorer.scores import Study
from explorer.view import colors, columns
from explorer.view.row_filter import apply_filter
from explorer.view.state import State, rows_from_wire


def rows_in_play(study: Study, state: State, pool: Pool | None) -> NDArray[np.bool_]:
    """`study` is at the state's checkpoint. As in the browser, the filter may name the color that is on screen."""
    samples = study.source.samples
    table = {name: columns.data_column(samples, name) for name in columns.data_names(samples)}
    table |= {name: columns.predicted_column(samples, name) for name in columns.predicted_names(samples)}
    named = state.color in state.filter and colors.kind_of(study, state.color)
    if named and (column := colors.column_of(study, state.color, state.layer, state.panes[0].settings, pool)):
        table[state.color] = column
    passing, problem = apply_filter(state.filter, table, samples.table["item"].to_numpy())
    if problem:
        warnings.warn(problem, stacklevel=3)
    if state.subset:
        passing &= np.isin(np.arange(len(passing)), rows_from_wire(state.subset["rows"]))
    return passing
