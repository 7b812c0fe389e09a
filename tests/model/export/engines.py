"""Run an exported model for real, and compare it with `predict`."""

import datetime
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import polars as pl
import psycopg

from oddsmith.model.predictions import prediction_frames

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)  # where Debian keeps it
TYPES = {
    pl.Float64: "DOUBLE PRECISION",
    pl.Float32: "REAL",
    pl.Int64: "BIGINT",
    pl.Boolean: "BOOLEAN",
    pl.String: "TEXT",
    pl.Date: "DATE",
    pl.Datetime: "TIMESTAMP",
}


@contextmanager
def postgres_server():
    """A connection to a new server, which listens only on a socket in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [POSTGRES / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--auth=trust", "--username=tester", "--encoding=UTF8", "--locale=C.UTF-8")
        run("pg_ctl", "start", "-o", f"-k {folder} -c listen_addresses= -c fsync=off -c jit=off")
        try:
            with psycopg.connect(
                host=folder, port=5432, user="tester", dbname="postgres", autocommit=True
            ) as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def run_query(query, rows, dialect, postgres=None, table="data"):
    """The query's result, on a table of these rows."""
    columns = ", ".join(f"{quoted(name)} {TYPES[kind.base_type()]}" for name, kind in rows.schema.items())
    create = f"CREATE TEMP TABLE {quoted(table)} ({columns})"
    if dialect == "postgres":
        with postgres.transaction(force_rollback=True), postgres.cursor() as cursor:
            cursor.execute(create)
            with cursor.copy(f"COPY {quoted(table)} FROM STDIN") as copy:
                for row in rows.iter_rows():
                    copy.write_row(row)
            return _fetched(cursor.execute(query))
    if dialect == "duckdb":
        with duckdb.connect(config={"threads": 1}) as connection:
            connection.register(table, rows.to_arrow())
            return _fetched(connection.execute(query))
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(create)
        written = ([str(own) if isinstance(own, datetime.date) else own for own in row] for row in rows.iter_rows())
        connection.executemany(f"INSERT INTO {quoted(table)} VALUES ({', '.join('?' * rows.width)})", written)
        return _fetched(connection.execute(query))


def _fetched(cursor):
    return dict(
        zip((own[0] for own in cursor.description), map(list, zip(*cursor.fetchall(), strict=True)), strict=True)
    )


def run_graph(path, rows):
    """The graph's outputs, by name."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {own.name: _as_input(rows[own.name], own.type) for own in session.get_inputs()}
    return dict(zip((own.name for own in session.get_outputs()), session.run(None, feed), strict=True))


def _as_input(cells, kind):
    if kind == "tensor(string)":
        return cells.cast(pl.String).fill_null("").to_numpy()
    if cells.dtype.is_temporal():
        return (cells.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    return cells.cast(pl.Float64).to_numpy()


def assert_matches(model, rows, folder, engine, postgres=None, table="data"):
    """`engine` is onnx, or a dialect of SQL."""
    expected = pl.concat(prediction_frames(model, rows))
    chances = expected.drop("prediction").to_numpy()
    if engine == "onnx":
        model.export(folder / "model.onnx")
        found = run_graph(folder / "model.onnx", rows)
        assert list(found) == ["prediction", "probabilities"][: expected.width]
        prediction, probabilities = found["prediction"].tolist(), found.get("probabilities")
        if model.joiner:
            prediction = [model.joiner.join(map(str, model.classes[own])) for own in prediction]
    else:
        model.export(folder / "model.sql", dialect=engine, table=table, keep="row number")
        query = (folder / "model.sql").read_bytes().decode() + 'ORDER BY "row number"'
        found = run_query(query, rows.with_columns(pl.int_range(pl.len()).alias("row number")), engine, postgres, table)
        assert list(found) == ["row number", *expected.columns]
        _, prediction, *probabilities = found.values()
        probabilities = np.transpose(probabilities)
    tolerance = 1e-9 if hasattr(model.predictor, "intercept") else 1e-5
    wanted = expected["prediction"]
    if not len(model.classes):
        np.testing.assert_allclose(prediction, wanted, rtol=tolerance, atol=tolerance * wanted.abs().median())
        return
    np.testing.assert_allclose(probabilities, chances, rtol=0, atol=tolerance)
    wanted = wanted.cast(pl.List(pl.String)).list.join(model.joiner) if model.joiner else wanted
    assert prediction == wanted.to_list()
