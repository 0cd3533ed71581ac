"""A session's summary table, from the survey and one more pass on a few items."""

import pandas as pd

from explorer.data.batch import Batch
from explorer.modules.flops import count_pass
from explorer.modules.layers import INPUT, OUTPUT
from explorer.modules.summary_table import TOTAL, CallOutput, summary_table
from explorer.recording.runner import Runner
from explorer.recording.survey.probing import Survey


def summarize(runner: Runner, survey: Survey, probe: Batch) -> pd.DataFrame:
    """torch's FLOP counter takes seconds to import, and so this is no part of the survey."""
    with runner.evaluating():
        counted = runner.attempt(lambda: count_pass(runner.layers, lambda: runner.run(probe)))
    calls = []
    for call in survey.calls:
        layout, seen = survey.layouts.get(call.name), survey.probed.get(call.name)
        shape = layout.shape if layout else seen.shape if seen else (0,)
        innermost = not call.inside and call.name not in (INPUT, OUTPUT) and layout is not None
        calls.append(CallOutput(call.name, call.type, shape, innermost))
    names = [*(call.name for call in calls), TOTAL]
    return summary_table(
        runner.model, calls, {name: counted.get(name, 0) // len(probe) for name in names} if counted else {}
    )
