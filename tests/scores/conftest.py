"""Studies of given arrays, through real sessions."""

import pytest

import explorer


@pytest.fixture
def study_of(tmp_path, monkeypatch):
    """Makes a `Study` of layers given as arrays. With `logits`, a model looks up each row's layers and output."""
    monkeypatch.setenv("EXPLORER_CACHE", str(tmp_path))
    sessions = []

    def make(layers, labels=None, logits=None, **options):
        layers = layers if isinstance(layers, dict) else {"x": layers}
        if logits is None:
            session = explorer.Session.from_arrays(layers, labels=labels, **options)
        else:
            session = _looked_up(layers, labels, logits, **options)
            session._study.source.capture(list(layers))
        sessions.append(session)
        return session._study

    yield make
    for session in sessions:
        session.close()


def _looked_up(layers, labels, logits, **options):
    import torch
    from torch import nn

    class Lookup(nn.ModuleDict):
        def forward(self, rows):
            return [table(rows[:, 0]) for table in self.values()][-1]

    tables = layers | {"head": logits}
    model = Lookup({name: nn.Embedding.from_pretrained(torch.tensor(rows).float()) for name, rows in tables.items()})
    return explorer.Session(model, torch.arange(len(logits))[:, None], labels=labels, batch_size=4096, **options)
