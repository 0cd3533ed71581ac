import pytest


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """A session without `edits=` writes its file in the working directory."""
    monkeypatch.chdir(tmp_path)
