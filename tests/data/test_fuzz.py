"""Damaged files must end in a result or a clear error. For a longer search: python test_fuzz.py ROUNDS SEED."""

import gzip
import io
import os
import random
import struct
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import polars as pl

from oddsmith import OddsmithError
from oddsmith.data.options import Reading
from oddsmith.data.schema.inference import learn_schema
from oddsmith.data.sources import batches, read

TABLE = 'x,day,text,label\n1.5,2024-01-31,"a ""b"",\nc",p\n-2,13/02/2024,d e,q\nNA,,f,p\n"1,234.5",1 May 2020,g,q\n'
PIECES = [
    *(bytes([byte]) for byte in b'""\n\n\r,;\t| :#-.e0{}[]\'\\\0\xff\x1f'),
    *(
        b"9" * 25,
        b"\xef\xbb\xbf",
        b"qid:",
        b"__label__",
        b"nan",
        b"\xff\xff\xff\xff",
        b"null",
        b"\\ud800",
        "٣".encode(),
    ),
]


def samples():
    frame = pl.read_csv(TABLE.encode(), infer_schema=False)
    parquet, workbook = io.BytesIO(), io.BytesIO()
    frame.write_parquet(parquet, compression="uncompressed")
    frame.write_excel(workbook)
    return [
        *(("csv", frame.fill_null("").write_csv(separator=mark).encode()) for mark in ",;\t "),
        ("csv", gzip.compress(TABLE.encode(), mtime=0)),
        ("libsvm", b"# note\n+1 qid:1 1:0.5 3:-2e3\n-1 2:1 10:0.12345678901234567 # x\n\n+1\n"),
        ("libsvm", b"1 1:1 2:1\n0 2:2\n"),
        ("fasttext", "__label__a red fox\n__label__b blå hen\nfox __label__a\n".encode()),
        ("idx", struct.pack(">2xBB3I", 8, 3, 3, 2, 2) + bytes(range(12))),
        ("idx", struct.pack(">2xBB2I3f", 13, 2, 3, 1, 0.5, 1, 2)),
        ("jsonl", frame.with_columns(n=pl.struct(a=1.5), tags=[1]).write_ndjson().encode()),
        ("excel", workbook.getvalue()),
        ("parquet", parquet.getvalue()),
    ]


def damage(data, rng):
    for _ in range(rng.choice([1, 1, 1, 1, 2, 2, 4, 12])):
        start = rng.randrange(len(data) + 1)
        stop = start + rng.choice([0, 0, 0, 1, 1, 1, 1, 1, 2, 3, 20, 9999])
        data = data[:start] + rng.choice([b"", rng.choice(PIECES), rng.choice(PIECES), rng.randbytes(1)]) + data[stop:]
    return data


def fuzz(rounds, seed, folder):
    warnings.simplefilter("error")
    rng, outcomes, path = random.Random(seed), Counter(), folder / "a-images-idx3"
    (folder / "a-labels-idx1").write_bytes(struct.pack(">2xBBI3B", 8, 1, 3, 0, 1, 0))
    for kind, sample in samples():
        path.write_bytes(sample)
        trained = learn_schema(read(path))
        trained.apply(read(path), labelled=True)
        for _ in range(rounds):
            path.write_bytes(data := damage(sample, rng))
            reading, schema = Reading(format=rng.choice([kind, None])), rng.choice([trained, None])
            try:
                tables = list(batches(path, reading, schema=schema, size=rng.choice([9, 1 << 20])))
                schema = schema or learn_schema(tables)
                for table in tables:
                    if (rows := schema.apply(table, labelled=rng.random() < 0.5)).matrix is not None:
                        assert rows.matrix.shape == (rows.n_rows, len(schema.indices))
                    else:
                        assert rows.frame.height == rows.n_rows
                outcomes["read"] += 1
            except OddsmithError:
                outcomes["refused"] += 1
            except BaseException as error:
                error.add_note(f"{reading.format=} {schema is trained=} {data=}")
                raise
    return outcomes


def test_damaged_files_end_in_clear_errors_with_bounds_checks_on(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    run = subprocess.run([sys.executable, __file__, "80", "0"], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert min(map(int, run.stdout.split())) > 100


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        counts = fuzz(int(sys.argv[1]), int(sys.argv[2]), Path(scratch))
    print(counts["read"], counts["refused"])
