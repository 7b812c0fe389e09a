import csv
import gzip
import io
import json
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import polars as pl
import pytest

from oddsmith import OptionError
from oddsmith.data.files import require_writable, written_aside
from oddsmith.data.notes import Notes
from oddsmith.data.writers import open_writer
from oddsmith.support.terminal import printable

FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1", "\rx", " =1", "＝1", "-1-1"]
HARMLESS = ["-1", "+1", "-2.5e-3", "a=b", "<=50K", 'say "x",\nthen y', "好"]
FRAME = pl.DataFrame({"=name": FORMULAS + HARMLESS}).with_columns(p=-0.1 - pl.int_range(pl.len()))


def write_twice(path):
    with open_writer(path) as write:
        write(FRAME[:5])
        write(FRAME[5:])


@pytest.mark.parametrize("name", ["out.csv", "OUT.TSV", "out.csv.gz", "out", "-"])
def test_csv_neutralises_formulas_and_nothing_else(name, tmp_path, capsysbinary):
    write_twice(name if name == "-" else tmp_path / name)
    data = capsysbinary.readouterr().out if name == "-" else (tmp_path / name).read_bytes()
    text = (gzip.decompress(data) if name.endswith("gz") else data).decode()
    header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter="\t" if name == "OUT.TSV" else ",")
    assert header == ["'=name", "p"]
    assert [cell for cell, _ in rows] == ["'" + cell for cell in FORMULAS] + HARMLESS
    assert [float(p) for _, p in rows] == FRAME["p"].to_list()


def test_parquet_and_json_lines_hold_values_as_they_are(tmp_path):
    write_twice(tmp_path / "out[1].parquet")
    write_twice(tmp_path / "out.jsonl")
    assert pl.read_parquet(tmp_path / "out[1].parquet", glob=False).equals(FRAME)
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())) == FRAME.to_dicts()
    assert len(list(tmp_path.iterdir())) == 2


def test_feather_holds_values_as_they_are(tmp_path):
    write_twice(tmp_path / "out.feather")
    assert pl.read_ipc(tmp_path / "out.feather").equals(FRAME)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("extension", ["csv", "csv.gz", "jsonl", "parquet", "feather"])
def test_a_full_disk_is_named(extension, tmp_path):
    (path := tmp_path / f"out.{extension}").symlink_to("/dev/full")
    with pytest.raises(OptionError, match="No space left"), open_writer(path) as write:
        write(pl.select(x=pl.int_range(100_000).sqrt()))


def test_csv_on_a_terminal_holds_no_control_codes(capsysbinary, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with open_writer(None) as write:
        write(pl.DataFrame({"\x1b[2J": ["\x1b]0;title\x07"]}))
    assert capsysbinary.readouterr().out == b"\\x1b[2J\n\\x1b]0;title\\x07\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_interrupted_run_leaves_the_old_file(name, tmp_path, saved):
    path = saved("old", name)
    with pytest.raises(KeyboardInterrupt), open_writer(path) as write:
        write(FRAME)
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_replaced_file_keeps_its_link_and_permissions(tmp_path, saved):
    path, link = saved("old"), tmp_path / "link"
    path.chmod(0o600)
    link.symlink_to(path)
    with written_aside(link) as aside:
        aside.write_text("new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with written_aside(pipe) as aside:
        assert aside == pipe
    assert pipe.is_fifo()


def test_an_unwritable_path_is_found_at_once(tmp_path, saved):
    for path, cause in ((tmp_path / "absent/m.odds", "its folder does not exist"), (tmp_path, "it is a folder")):
        with pytest.raises(OptionError, match=cause):
            require_writable(path)
    require_writable(old := saved("old"))
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "old")


def test_printable_leaves_no_control_code_and_changes_nothing_else():
    shown = printable("".join(map(chr, range(0x11000))))
    assert not {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, shown))
    assert not {"RLO", "LRO", "RLE", "LRE", "RLI", "LRI", "FSI"} & set(map(unicodedata.bidirectional, shown))
    assert printable("[bold]好 é\\ 👩‍💻\n\x1b", keep_lines=True) == "[bold]好 é\\ 👩‍💻\n\\x1b"


def test_notes_add_up():
    first, second = Notes(), Notes()
    first.add("Odd", 1, ["a"])
    second.add("Odd", 2, ["b", "a"])
    second.add("Absent", 0)
    second.add("Plain")
    first.update(second)
    assert list(first) == ["Odd (3 rows: 'a', 'b').", "Plain."]


def test_reading_a_table_needs_neither_numba_nor_scipy_nor_a_utf8_locale(saved):
    script = """if True:
        import sys
        from oddsmith.data.schema.inference import learn_schema
        from oddsmith.data.sources import read
        from oddsmith.data.writers import open_writer
        table = read(sys.argv[1])
        with open_writer(None) as write:
            write(learn_schema(table).apply(table).frame)
        assert not {"numba", "scipy", "pandas", "pyarrow"} & sys.modules.keys()
    """
    path = saved("città,label\n好,a\né,b\n", "données [1].csv")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = subprocess.run([sys.executable, "-c", script, path], env=environment, capture_output=True)
    assert (run.stderr, run.stdout.decode()) == (b"", "città\n好\né\n")


@pytest.mark.parametrize(("extension", "separator"), [("tab", "\t"), ("psv", "|")])
def test_the_extension_names_the_separator(extension, separator, tmp_path):
    write_twice(path := tmp_path / f"out.{extension}")
    assert path.read_text().splitlines()[0] == f"'=name{separator}p"


def test_a_format_with_its_own_compression_is_not_passed_off_as_gzip(tmp_path):
    with pytest.raises(OptionError, match=r"Leave out \.gz"):
        write_twice(tmp_path / "out.parquet.gz")
