"""Two hundred classes with long names, each in a small cluster of its own, and metadata that must not be rounded."""

import numpy as np
import pandas as pd

import explorer
from tests.view.digits import HOSTILE

CLASSES, EACH = 200, 10
ROWS = CLASSES * EACH
_KINDS = ["Red_winged_Blackbird", "Black_footed_Albatross", "Northern_Waterthrush", "Ovenbird", "Least_Auklet"]
NAMES = [f"{code + 1:03}.{_KINDS[code % 5]}" for code in range(CLASSES)]
LAYERS = ["blocks.1.conv1", "encoder.blocks.2.conv2", "dropout", "head"]
NOTES = [HOSTILE, "]]></text><script>window.hacked=1</script>", "bell\x07"]


def open_session():
    """`dropout` holds the values of the layer before it, and `head` the same but doubled."""
    random, rows = np.random.default_rng(0), np.arange(ROWS)
    labels = rows % CLASSES
    places = np.column_stack([labels % 20, labels // 20]) + random.uniform(-0.2, 0.2, (CLASSES, 2))[labels]
    points = np.column_stack([places, np.zeros((ROWS, 3))]) + random.normal(0, 0.07, (ROWS, 5))
    metadata = {
        "price": 10000.87 + rows,
        "id": 1_700_000_000_000_001 + rows,
        "long_id": 2**60 + 1 + rows,
        "note": np.array(NOTES)[labels % 20 // 7],
    }
    layers = dict(zip(LAYERS, [random.normal(size=(ROWS, 5)), points, points, 2 * points], strict=True))
    return explorer.Session.from_arrays(layers, labels=np.array(NAMES)[labels], metadata=pd.DataFrame(metadata))
