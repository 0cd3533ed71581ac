import numpy as np
import pandas as pd
import pytest
import torch

import explorer
from explorer.view import colors, columns, palette

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "protanopia": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deuteranopia": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.01182, 0.04294, 0.968881]],
    "tritanopia": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.3039]],
}
TO_CONES = [[0.41222, 0.53633, 0.05145], [0.21190, 0.68070, 0.10740], [0.08830, 0.28172, 0.62998]]
TO_OKLAB = [[0.21045, 0.79362, -0.00407], [1.97800, -2.42859, 0.45059], [0.02590, 0.78277, -0.80868]]


@pytest.mark.parametrize("vision", VISIONS)
@pytest.mark.parametrize("colors", [palette.CLASSES, palette.RIGHT_AND_WRONG], ids=["classes", "mistakes"])
def test_every_pair_of_colors_stays_apart_for_color_blind_readers(colors, vision):
    linear = np.where(colors < 11, colors / 255 / 12.92, ((colors / 255 + 0.055) / 1.055) ** 2.4)
    seen = np.cbrt((linear @ np.transpose(VISIONS[vision])).clip(0, 1) @ np.transpose(TO_CONES)) @ np.transpose(
        TO_OKLAB
    )
    gaps = np.linalg.norm(seen[:, None] - seen, axis=2)[np.triu_indices(len(colors), 1)]
    assert gaps.min() > 0.1


def test_the_few_classes_present_among_many_get_the_best_colors():
    colors = palette.category_colors(1000, np.array([999, 5, -1, 700]))
    assert np.array_equal(colors[[5, 700, 999]], palette.CLASSES[:3])
    assert len(np.unique(colors, axis=0)) > 950


def shown(column):
    if isinstance(column, columns.Numbers):
        return [None if np.isnan(value) else value for value in column.values.tolist()]
    return [column.names[code] if code >= 0 else None for code in column.codes]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, False, True], ["True", "False", "True"]),
        ([2, 10, None], ["2", "10", None]),
        ([0.5, np.inf, np.nan], [0.5, np.inf, None]),
        ([np.nan] * 3, [None] * 3),
        ([2**60, 2**60 + 1, 1], [str(2**60), str(2**60 + 1), "1"]),
        (pd.Series([2**60 + 1, None, 1], dtype=object), [str(2**60 + 1), None, "1"]),
        (pd.array([2**60 + 1, None, 1], "Int64"), [str(2**60 + 1), None, "1"]),
        ([1.7e18, None, 1], ["1700000000000000000", None, "1"]),
        (["a", 1, None], ["a", "1", None]),
        ([[1], {"a": 2}, (0.5, 3)], ["[1]", "{'a': 2}", "(0.5, 3)"]),
        (pd.Categorical(["hi", None, "lo"], ["lo", "mid", "hi"]), ["hi", None, "lo"]),
        (pd.to_datetime(["1970-01-02", None, "1969-12-31"]), [86_400_000, None, -86_400_000]),
        (pd.to_datetime(["1970-01-02"] * 3).tz_localize("Asia/Tokyo"), [86_400_000] * 3),
        (pd.to_timedelta([1, None, 1], "D"), ["1 days 00:00:00", None, "1 days 00:00:00"]),
    ],
)
def test_any_metadata_column_keeps_its_values(values, expected):
    session = explorer.Session.from_arrays({"a": np.eye(3)}, metadata=pd.DataFrame({"m": values}))
    assert shown(columns.data_column(session._source.samples, "m")) == expected


def test_a_metadata_column_is_not_mistaken_for_a_color_of_ours():
    study = explorer.Session.from_arrays({"a": np.eye(3)}, metadata={"trust": list("abc"), "unit:1": [1, 2, 3]})._study
    assert colors.offered(study).count("trust") == 1
    assert colors.unit_of(study, "unit:1") is None
    assert colors.checked(study, "label") == "none"


def test_multi_label_rows_are_sets_of_classes_that_are_right_only_as_a_whole():
    labels = torch.tensor([[1.0, 0, 1], [0, 1, 0], [0, 0, 0]])
    logits = torch.tensor([[3.0, -3, 3], [3, 3, -3], [-3, -3, -3]])
    model = torch.nn.Sequential(torch.nn.Identity())
    samples = explorer.Session(model, (logits, labels), task="multilabel", class_names=list("abc"))._source.samples
    assert shown(columns.data_column(samples, "label")) == ["a + c", "b", "(no class)"]
    assert shown(columns.predicted_column(samples, "prediction")) == ["a + c", "a + b", "(no class)"]
    assert shown(columns.predicted_column(samples, "correct")) == ["right", "wrong", "right"]


def test_regression_answers_are_numbers_even_when_few_and_whole():
    values = torch.tensor([[1.0], [2.0], [4.0]])
    model = torch.nn.Sequential(torch.nn.Identity())
    samples = explorer.Session(model, (values, values + 1), task="regression")._source.samples
    assert shown(columns.data_column(samples, "label")) == [2, 3, 5]
    assert columns.predicted_names(samples) == ["prediction", "loss"]
