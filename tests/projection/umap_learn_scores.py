"""umap-learn's mean scores over many seeds, which `python -m tests.projection.umap_learn_scores` records.

One fit's score varies too much with the seed and the processor to compare against, and many would take minutes.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from tests.projection.reference import recall, true_distances

RECORD = Path(__file__).with_suffix(".json")
CASES = {"default": {}, "loose": {"n_neighbors": 6, "min_dist": 1.5, "spread": 3.0}}
SEEDS = 40


def jittered_digits():
    # Jitter breaks the ties between whole-number pixels, which two searches may order differently.
    return load_digits().data[:150].astype(np.float32) + np.random.default_rng(0).random((150, 64), np.float32)


def mean_scores(points, pictures):
    """The share of five true neighbors that a picture keeps, and its median distance to its own nearest five."""
    return {
        "recall": np.mean([recall(points, picture, 5) for picture in pictures]),
        "gap": np.mean([np.median(np.sort(true_distances(picture), axis=1)[:, :5]) for picture in pictures]),
    }


if __name__ == "__main__":
    import umap

    points, record = jittered_digits(), {"umap-learn": umap.__version__, "seeds": SEEDS}
    for name, case in CASES.items():
        pictures = [umap.UMAP(random_state=seed, n_epochs=200, **case).fit_transform(points) for seed in range(SEEDS)]
        record[name] = mean_scores(points, pictures)
    RECORD.write_text(json.dumps(record, indent=2) + "\n")
