"""A short list of what deserves a look, from a search of every main layer."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import asdict, fields, replace

import numpy as np
import pandas as pd

from explorer.base.errors import ProjectionError
from explorer.base.hashing import digest
from explorer.modules.layers import INPUT
from explorer.scores.applicability import why_not
from explorer.scores.findings import bad_items, confounds, shortcuts, slices
from explorer.scores.findings.evidence import Evidence, Finding
from explorer.scores.memos import remember
from explorer.scores.tables import excluded_note, noted
from explorer.store import Arrays

Score = Callable[[], pd.DataFrame]

_VERSION = 2
"""Raise it when a search or its wording changes, since the findings are cached and saved whole."""
_MOST = 8
_REPEAT = 0.5
"""Each further finding of one kind weighs this much less, so that one kind does not crowd out the others."""


def table(evidence: Evidence, leaks: Score, suspects: Score) -> pd.DataFrame:
    source, samples = evidence.source, evidence.samples
    if samples.tokens is not None:  # The searches take each row for evidence of its own, and one item's tokens are not.
        empty = pd.DataFrame(columns=[each.name for each in fields(Finding)])
        return noted(empty, ["Findings are sought among whole items. See them in the session of the items."])
    columns = {name: tuple(column) for name, column in evidence.describer.columns.items()}
    texts = samples.table["text"].tolist() if "text" in samples.table else None
    layers = [(name, source.memo(name).digest) for name in evidence.names]

    def compute() -> Arrays:
        found, lacking = _search(evidence, leaks, suspects)
        stored = json.dumps([[asdict(each) for each in found], lacking], default=lambda number: number.item())
        return {"json": np.frombuffer(stored.encode(), np.uint8)}

    inputs = (_VERSION, layers, samples.digest, columns, texts, digest(source.thumbnails), INPUT in source.captured())
    found, lacking = json.loads(remember(source.memo(evidence.default), "findings", inputs, compute)["json"].tobytes())
    frame = pd.DataFrame(found, columns=[each.name for each in fields(Finding)])
    more = f"And {len(frame) - _MOST} lighter findings." if len(frame) > _MOST else None
    possible = {
        "slices": samples.has("loss"),
        "shortcuts": evidence.training is not None and samples.label_codes is not None,
        "leaks": not why_not("leaks", samples) and not lacking,
        "wrong labels": not why_not("suspects", samples),
        "confounds": True,
    }
    searched = [kind for kind, applies in possible.items() if applies]
    nothing = f"Nothing stands out. The search was for {', '.join(searched)}." if frame.empty else None
    return noted(frame[:_MOST], [nothing, more, lacking, excluded_note(samples)])


def _search(evidence: Evidence, leaks: Score, suspects: Score) -> tuple[list[Finding], str]:
    """The rows that a shortcut explains are no evidence of anything else. Also returns why leaks were not sought."""
    samples, lacking = evidence.samples, ""
    classes = shortcuts.search(evidence)
    explained = shortcuts.explained(classes, len(samples.table))
    found = [*shortcuts.findings(evidence, classes), *confounds.find(evidence), *slices.find(evidence, explained)]
    if not why_not("leaks", samples):
        try:
            found += bad_items.leak_findings(evidence, leaks())
        except ProjectionError as error:
            lacking = str(error)
    if not why_not("suspects", samples):
        with contextlib.suppress(ProjectionError):  # The layer has collapsed, which is a finding of its own.
            found += bad_items.label_findings(evidence, suspects(), explained)
    return _ranked(found), lacking


def _ranked(found: list[Finding]) -> list[Finding]:
    found = sorted(found, key=lambda finding: -finding.weight)
    kinds = [finding.kind for finding in found]
    weighed = [
        replace(finding, weight=round(finding.weight * _REPEAT ** kinds[:place].count(finding.kind), 1))
        for place, finding in enumerate(found)
    ]
    return sorted(weighed, key=lambda finding: -finding.weight)
