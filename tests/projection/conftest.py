import pytest
from sklearn.datasets import load_digits


@pytest.fixture(scope="session")
def digits():
    """scikit-learn's 1,797 digits of 64 pixels, and their labels."""
    data = load_digits()
    points = data.data.astype("float32")
    points.flags.writeable = False
    return points, data.target


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    """The Makefile allows one, which would leave the code that shares work among threads untested."""
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
