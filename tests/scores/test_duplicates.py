import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from explorer.scores import duplicates
from tests.scores.cases import exact_graph, noise


@pytest.mark.parametrize("seed", range(3))
def test_dropping_the_listed_copies_leaves_one_row_of_each_group(seed):
    groups = np.random.default_rng(seed).integers(0, 40, 150)
    rows, partners, distances = duplicates.closest_pairs(*exact_graph(noise(40, 4)[groups], 10))
    copies = distances == 0
    assert (partners < rows).all() and (np.diff(distances) >= 0).all()
    assert_array_equal(groups[rows[copies]], groups[partners[copies]])
    assert_array_equal(np.delete(np.arange(150), rows[copies]), np.sort(np.unique(groups, return_index=True)[1]))


def test_duplicates_list_each_pair_once_and_show_labels_that_clash(study_of):
    points, labels = noise(200, 16), np.arange(200) % 4
    points[[150, 151]], points[20] = points[7], points[90] + 0.01
    found = study_of(points, labels).duplicates()
    assert found.duplicate_of[:3].to_dict() == {150: 7, 151: 7, 90: 20}
    assert_allclose(found.distance[:3], [0, 0, 0.04], atol=1e-5)
    assert found.loc[90, ["label", "other_label"]].tolist() == [2, 0]
    assert found.relative_distance[90] < 0.02 and found.relative_distance.iloc[3] > 0.3
