"""Seeded damage to files."""

import contextlib
import io
import pickletools
import zipfile

from explorer import ExplorerError, load_checkpoint, read_checkpoint
from tests.checkpoints.models import Net, assert_same

OPCODES = [opcode.code.encode("latin-1") for opcode in pickletools.opcodes]


def mutate(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 1, 2, 6])):
        at, kind = generator.randrange(len(data)), generator.randrange(6)
        if kind == 0:
            data[at] ^= 1 << generator.randrange(8)
        elif kind == 1:
            data[at : at + 4] = generator.choice([b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\0\0\0\0"])
        elif kind == 2:
            data[at : at + 1] = generator.choice(OPCODES)
        elif kind == 3:
            del data[at : at + generator.randrange(1, 9)]
        else:  # A small number or a back-reference, which leaves the pickle readable and its meaning wrong.
            at = data.find(generator.choice([b"K", b"h"]), at, -1)
            data[at + 1] = generator.choice([0, 1, 2, 3, generator.randrange(256)])
    return bytes(data)


def rezip(data, change=lambda pickled: pickled, compression=zipfile.ZIP_STORED):
    """A torch archive with another pickle, and true checksums."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(out, "w", compression) as target:
        for name in source.namelist():
            target.writestr(name, change(source.read(name)) if name.endswith("data.pkl") else source.read(name))
    return out.getvalue()


def mutate_pickle_in_zip(data, generator):
    return rezip(data, lambda pickled: mutate(pickled, generator))


def assert_loads_or_refuses(path, expected=None):
    """No other kind of error escapes, and a refusal leaves the model alone."""
    model = Net()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    try:
        load_checkpoint(model, path)
    except ExplorerError:
        assert_same(model, before)
    else:
        if expected is not None:
            assert_same(model, expected)
    with contextlib.suppress(ExplorerError):
        read_checkpoint(path)
