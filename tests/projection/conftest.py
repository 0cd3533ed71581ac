import pytest
from sklearn.datasets import load_digits


@pytest.fixture(scope="session")
def digits():
    """scikit-learn's 1,797 digits of 64 pixels, and their labels."""
    data = load_digits()
    points = data.data.astype("float32")
    points.flags.writeable = False
    return points, data.target
