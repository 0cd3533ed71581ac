"""How long a metadata file takes to read, against pandas' reader on the same file: python -m benchmarks.tables"""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from explorer.data.joining import ItemFiles
from explorer.data.metadata import read_metadata


def make_table(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "file_name": [f"class{row % 100}/{row}.jpg" for row in range(rows)],
            "city": random.choice(["Zürich", "Lima", "Oslo", "Washington, D.C."], rows),
            "checked": random.random(rows) < 0.5,
            **{f"count{at}": random.integers(0, 10_000, rows) for at in range(3)},
            **{f"score{at}": random.normal(size=rows).round(6) for at in range(4)},
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="a workbook gets a tenth of them")
    rows = parser.parse_args().rows
    table = make_table(rows)
    formats = {
        "csv": (table, partial(pd.DataFrame.to_csv, index=False), pd.read_csv),
        "tsv": (table, partial(pd.DataFrame.to_csv, index=False, sep="\t"), partial(pd.read_csv, sep="\t")),
        "jsonl": (
            table,
            partial(pd.DataFrame.to_json, orient="records", lines=True),
            partial(pd.read_json, lines=True),
        ),
        "xlsx": (table[: rows // 10], partial(pd.DataFrame.to_excel, index=False), pd.read_excel),
    }
    print("| File | Rows | Ours | pandas | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix, (written, write, read) in formats.items():
            write(written, path := Path(folder, f"table.{suffix}"))
            pd.testing.assert_frame_equal(read_metadata(path, len(written)), written)
            ours, theirs = (
                min(timeit.repeat(call, number=1, repeat=3))
                for call in (partial(read_metadata, path, len(written)), partial(read, path))
            )
            print(f"| .{suffix} | {len(written):,} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.1f} |")
    files = ItemFiles(pd.Series(sorted("/data/" + table["file_name"])), np.arange(rows))
    join = partial(read_metadata, table, rows, files, report=lambda notes: None)
    print(f"Joining {rows:,} rows on their file names: {min(timeit.repeat(join, number=1, repeat=3)):.2f} s")


if __name__ == "__main__":
    main()
