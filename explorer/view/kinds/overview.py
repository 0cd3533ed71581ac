"""What makes a map readable at a glance: the findings, the clusters' names, and the items' plain properties."""

import numpy as np

from explorer.scores.properties import ADJECTIVES
from explorer.view import columns
from explorer.view.kinds.kind import CHECKPOINT, Job, RequestKind, Result, compact


def _findings(job: Job) -> Result:
    table = job.study.findings(job.layers, job.progress)
    listed = table[["kind", "description", "next_step", "layer", "rows", "examples"]].to_dict("records")
    return {"findings": [each | {"rows": compact(each["rows"])} for each in listed], "note": table.attrs["note"]}


def _properties(job: Job) -> Result:
    found = job.study.describer.properties
    return {"columns": [(name, vars(columns.shown(each))) for name, each in found.items()], "adjectives": ADJECTIVES}


def _clusters(job: Job) -> Result:
    return vars(columns.shown(job.study.named_clusters(job.layer, job.pool, job.progress).coarse))


def _names(job: Job) -> Result:
    found = job.study.named_clusters(job.layer, job.pool, job.progress)
    return {
        "levels": [{"names": each.names, "codes": each.codes.astype(np.int16)} for each in (found.coarse, found.fine)]
    }


FINDINGS = RequestKind("findings", "Looking for findings", _findings, depends_on=CHECKPOINT, reads="compared layers")
PROPERTIES = RequestKind("properties", "Measuring the items", _properties, depends_on=())
CLUSTER = RequestKind("cluster", "Finding clusters in {layer}", _clusters, "color", bytes_per_row=0.6)
CLUSTER_NAMES = RequestKind("cluster_names", "Naming the clusters of {layer}", _names)
"""What is written on a map whose color names nothing: the clusters, and their parts for a closer look."""
