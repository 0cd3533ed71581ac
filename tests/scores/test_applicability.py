import numpy as np
import pytest

import explorer
from tests.scores.cases import noise


@pytest.mark.parametrize(
    ("labels", "logits", "reasons"),
    [
        (None, None, ["needs labels", "needs labels", "predictions"]),
        (np.arange(30) % 3, noise(30, 50), [None, "50 outputs", "50 outputs"]),
        (np.linspace(0, 1, 30), noise(30, 1), ["continuous", "continuous", "regression"]),
        ((noise(30, 3) > 0).astype(float), noise(30, 3), ["multi-label", "multi-label", "multilabel"]),
        (np.zeros(30, int), None, ["same class", "predictions", "predictions"]),
    ],
)
def test_what_does_not_apply_says_why(study_of, labels, logits, reasons):
    study = study_of(noise(30, 4), labels, logits)
    for name, reason in zip(["suspects", "confusion", "prediction_depth"], reasons, strict=True):
        if reason is None:
            assert study.why_not(name) is None
            continue
        with pytest.raises(explorer.ExplorerError, match=reason) as raised:
            getattr(study, name)(*{"suspects": ["x"], "confusion": [], "prediction_depth": [["x"]]}[name])
        assert str(raised.value) == study.why_not(name)
    assert len(study.outliers("x")) == 30 and len(study.duplicates("x")) > 14
