"""LIBSVM, fastText, IDX, folders, JSON Lines, foreign formats, limits, and several files at once."""

import gzip
import inspect
import io
import json
import pickle
import pkgutil
import random
import struct
import tarfile
import tracemalloc
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import oddsmith
from oddsmith import DataError, OptionError
from oddsmith.data.formats import FORMATS, streams
from oddsmith.data.formats.delimited import quoting
from oddsmith.data.limits import MAX_COLUMNS
from oddsmith.data.options import Reading
from oddsmith.data.schema import survey
from oddsmith.data.sources import batches, read
from oddsmith.data.table import concatenate


def test_libsvm_indices_mean_what_they_meant_in_training(saved, learnt):
    schema, rows = learnt(saved("1 0:1 1:1\n1 1:2\n0 2:1\n0 0:1 2:2\n", "train"))
    assert rows.matrix.toarray().tolist() == [[1, 1, 0], [0, 2, 0], [0, 0, 1], [1, 0, 2]]
    rows = schema.apply(read(saved("1 1:1\n0 2:1\n1 1:1 7:5\n", "test"), schema=schema))
    assert rows.matrix.toarray().tolist() == [[0, 1, 0], [0, 0, 1], [0, 1, 0]]
    assert list(rows.notes) == ["Ignored indices not seen in training (1 row: '7')."]
    unlabelled = read(saved("1:1\n2:1\n", "new"), schema=schema)
    assert schema.apply(unlabelled).matrix.toarray().tolist() == [[0, 1, 0], [0, 0, 1]]
    with pytest.raises(DataError, match="no labels found"):
        schema.apply(unlabelled, labelled=True)


def test_libsvm_comments_queries_blank_lines_and_disorder(saved, learnt):
    path = saved("\ufeff# made by hand\r\n+1 qid:3 9:-.5\t2:1e2  # é 5:5\r\n\r\n-1\r\n  -1 2:+3. ", "a.txt")
    schema, rows = learnt(path)
    assert (schema.names("number"), rows.targets.tolist()) == (["2", "9"], [1, 0, 0])
    assert rows.matrix.toarray().tolist() == [[100, -0.5], [0, 0], [3, 0]]
    assert read(path).place(2) == f"{path}, line 5"


@pytest.mark.parametrize("seed", range(8))
def test_random_libsvm_files_match_scikit_learn_to_the_last_bit(seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / "random"
    X = scipy.sparse.random_array((300, [20, 90_000][seed % 2]), density=[0.3, 1e-4][seed % 2], rng=rng, format="csr")
    X.data = np.round(rng.standard_normal(X.nnz) * 10.0 ** rng.integers(-8, 20, X.nnz), rng.integers(2, 20)) + 0.5
    dump_svmlight_file(X, rng.integers(3, size=300), str(path), zero_based=seed < 4)
    expected, labels = load_svmlight_file(path, zero_based=True)
    table = concatenate(list(batches(path, size=2000)))
    assert table.matrix.nnz == expected.nnz
    assert (table.matrix != expected[:, table.indices]).nnz == 0
    assert table.cells["label"].cast(float).to_list() == labels.tolist()


def test_libsvm_values_are_rounded_as_python_rounds_them(saved):
    rng = random.Random(0)
    words = [f"{rng.uniform(-1, 1) * 10.0 ** rng.randrange(-9, 9):.{rng.randrange(1, 21)}g}" for _ in range(40_000)]
    ties = [Decimal(2**52 + rng.randrange(2**52)) + Decimal(half) for half in ("0.5", "0.49", "0.51") * 300]
    words += [
        *map(str, ties),
        "9007199254740993",
        "0.000",
        "00.10",
        "1e-22",
        "1e-23",
        "1e-400",
        "1E5",
        "0." + "0" * 30 + "1",
    ]
    table = read(saved("".join(f"1 1:{word}\n" for word in words), "a.svm"))
    assert table.matrix.data.tolist() == list(map(float, words))


def test_a_large_libsvm_index_costs_no_memory(saved, learnt):
    def peak(index):
        path = saved(f"1 1:1 {index}:2\n0 1:3\n", "a.svm")
        tracemalloc.start()
        schema, rows = learnt(path)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (schema.indices.tolist(), rows.matrix.toarray().tolist()) == ([1, index], [[1, 2], [3, 0]])
        return used

    learnt(saved("1 1:1\n0 1:3\n", "compile.svm"))
    small = peak(2)
    assert max(peak(2_000_000_000), peak(2**53)) < small + 100_000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *(
            (f"1 1:1 {word}", f"found '{word}'")
            for word in ("2:x", "2:", ":3", "-2:1", "2", "2:nan", "2:1e999", "2:1:1")
        ),
        ("1 99999999999999999999:1", "found '99999999999999999999:1'"),
        ("1 2:1 1:1 2:3", "index 2 occurs twice"),
        ("1,2:1 1:1", "expected a label, found '1,2:1'"),
    ],
)
def test_a_bad_libsvm_line_is_named(line, message, saved):
    with pytest.raises(DataError, match=f"a.svm, line 4: .*{message}"):
        read(saved(f"1 1:1e0\n\n0 1:2\n{line}\n0 1:1\n", "a.svm"))


def test_fasttext(saved, learnt):
    schema, rows = learnt(saved('\ufeff__label__a red, "x\n\nblue __label__b sky\x85\r\n__label__a\tgrün\n', "a.txt"))
    assert (schema.kinds(), schema.label.classes, rows.targets.tolist()) == ({"text": "text"}, ["a", "b"], [0, 1, 0])
    assert rows.frame["text"].to_list() == ['red, "x', "blue sky", "grün"]


def test_fasttext_refuses_several_labels_for_a_model_of_one_and_no_labels(saved, learnt):
    schema, _ = learnt(saved("__label__a red\n__label__b blue\n", "a.txt"))
    with pytest.raises(DataError, match="line 2, column 'label': expected one label, found several"):
        schema.apply(read(saved("__label__a red\n__label__a __label__b blue\n", "a.txt")), labelled=True)
    with pytest.raises(DataError, match="no labels found"):
        learnt(saved("a red\nb blue\n", "a.txt"), reading=Reading(format="fasttext"))
    with pytest.raises(OptionError, match="no labels found"):
        learnt(saved("a red\nb blue\n", "a.txt"))


@pytest.mark.parametrize("seed", range(5))
def test_random_fasttext_files_come_back(seed, saved):
    rng = random.Random(seed)
    words = ["a", "好", '"', ",", "1:2", "#", "é", "x__label__y", "\t|"]
    rows = [(rng.choice(["p", "Q:r"]), "w " + " ".join(rng.choices(words, k=rng.randrange(1, 9)))) for _ in range(500)]
    path = saved(gzip.compress("".join(f"__label__{label} {text}\n" for label, text in rows).encode()), "a.gz")
    assert concatenate(list(batches(path, size=999))).cells.rows() == rows


def test_a_text_model_takes_plain_lines_and_lists(saved, learnt):
    schema, _ = learnt({"review": ["a fine film", "a dull film"], "label": ["good", "bad"]})
    texts = ["fine, really fine", 'a "dull", long one']
    sources = [texts, pl.Series(texts), saved("\n".join(texts), "new.txt"), saved("\n".join(["Review", *texts]))]
    for source in sources:
        assert schema.apply(read(source, schema=schema)).frame["review"].to_list() == texts


@pytest.mark.parametrize("text", ["hi, how are you", "meet 10:30", "#fun", "spam is bad", "3 more; then stop"])
def test_a_line_for_a_headerless_text_model_is_never_split_by_mistake(text, saved, learnt):
    schema, _ = learnt(saved("ham\tsee you at home\nspam\twin a big prize\n", "messages"), "1")
    for line in (text, f"ham\t{text}", f'spam,"{text}"'):
        assert schema.apply(read(saved(line, "new"), schema=schema)).frame["2"].to_list() == [text]


def idx(values, code=0x08):
    return struct.pack(f">2xBB{values.ndim}I", code, values.ndim, *values.shape) + values.tobytes()


@pytest.mark.parametrize(
    ("code", "dtype"), [(8, ">u1"), (9, ">i1"), (11, ">i2"), (12, ">i4"), (13, ">f4"), (14, ">f8")]
)
def test_random_idx_files_come_back(code, dtype, saved, learnt):
    rng = np.random.default_rng(code)
    images, labels = rng.uniform(0, 127, (30, 4, 5)).astype(dtype), rng.integers(3, size=30, dtype=np.uint8)
    path = saved(gzip.compress(idx(images, code)), "a-images-idx3-ubyte.gz")
    named = saved(idx(labels), "answers")
    schema, rows = learnt(path, str(named))
    assert np.array_equal(rows.matrix, images.reshape(30, 20)) and np.array_equal(rows.targets, labels)
    with pytest.raises(DataError, match=r"no labels found\. Name the file of labels with --label"):
        schema.apply(read(path), labelled=True)
    named.rename(path.with_name("a-labels-idx1-ubyte.gz"))
    parts = [schema.apply(part, labelled=True).targets for part in batches(path, size=100)]
    assert len(parts) > 1 and np.array_equal(np.concatenate(parts), labels)


IMAGES, LABELS = idx(np.ones((3, 2, 2), np.uint8)), idx(np.arange(3, dtype=np.uint8))


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES[:-1], LABELS, "shorter than its header"),
        (IMAGES + b"x", LABELS, "longer than its header"),
        (IMAGES, idx(np.arange(4, dtype=np.uint8)), "does not hold one label for each"),
        (LABELS, IMAGES, "holds labels"),
        (IMAGES, b"0,1,2", "not an IDX file"),
        (struct.pack(">2xBB3I", 8, 3, *[2**32 - 1] * 3), LABELS, "more than the limit"),
        (idx(np.full((3, 2), np.nan, ">f4"), 13), LABELS, "row 1: the image holds NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_idx_files(images, labels, message, saved):
    with pytest.raises(DataError, match=message):
        read(saved(images, "images"), label=str(saved(labels, "labels")))


def test_data_of_another_form_than_in_training_is_refused(saved, learnt):
    schema, _ = learnt(saved(IMAGES, "images"), str(saved(LABELS, "labels")))
    with pytest.raises(DataError, match="9 values each, but the model was trained on 4"):
        schema.apply(read(saved(idx(np.ones((1, 3, 3), np.uint8)), "larger")))
    with pytest.raises(DataError, match="trained on an IDX file, but the data is a table"):
        schema.apply(read({"x": 1}))


def test_a_folder_for_each_class(tmp_path, saved, learnt):
    files = {"pos/1.txt": "\ufefffine\r\nfilm", "pos/2.txt": "good", "neg/1.txt": "dull", "neg/.DS_Store": b"\xff"}
    for name, text in (files | {"urls.txt": "x", "unsup/1.txt": "unknown"}).items():
        saved(text, f"train/{name}")
    schema, rows = learnt(tmp_path / "train")
    assert (rows.frame["text"].to_list(), rows.targets.tolist()) == (["dull", "fine\nfilm", "good"], [0, 1, 1])
    assert schema.notes == ["Skipped what is not the folder of a class ('unsup', 'urls.txt')."]
    assert schema.apply(read(tmp_path / "train/pos", schema=schema)).n_rows == 2
    with pytest.raises(DataError, match="should hold the texts of one class"):
        read(tmp_path)
    saved(b"caf\xe9", "train/pos/3.txt")
    with pytest.raises(DataError, match=r"3.txt: this is not UTF-8.*--encoding"):
        read(tmp_path / "train")


def test_several_files_are_one_data_set(tmp_path, saved, learnt):
    paths = [saved("x,y\n1,a\n2,b\n", "parts/1.csv"), saved("Y;X\n\nb;3,5\n", "parts/2.csv")]
    pl.DataFrame({"y": ["a"], "x": [4]}).write_parquet(tmp_path / "parts/3.parquet")
    paths.append(tmp_path / "parts/3.parquet")
    saved("x,y\n1,a\n2,b\n", "parts/.hidden.csv")
    for source in (paths, tmp_path / "parts/*", tmp_path / "parts"):
        table = read(source)
        assert table.cells.rows() == [("1", "a"), ("2", "b"), ("3,5", "b"), ("4", "a")]
        assert [table.place(2), table.place(3)] == [f"{paths[1]}, line 3", f"{paths[2]}, row 1"]
    assert [[part.n_rows for part in batches(paths, share=(k, 2))] for k in (0, 1)] == [[2, 1], [1]]
    with pytest.raises(DataError, match="do not have the same columns: only one has 'x', 'z'"):
        read([paths[0], saved("z,y\n1,a\n")])


def test_a_name_with_brackets_is_not_a_pattern(tmp_path, saved):
    saved("x,y\n9,z\n", "data1.csv")
    assert read(saved("x,y\n1,a\n", "data[1].csv")).cells.rows() == [("1", "a")]
    for name, message in (("absent.csv", "no file or folder called"), ("*.tsv", "No file matches")):
        with pytest.raises(DataError, match=message):
            read(tmp_path / name)


def test_json_lines_with_varying_keys_and_types(saved, learnt, contents):
    lines = ['{"x": 1, "at": {"city": "a"}, "tags": [1], "label": true}', '{"label": 0, "x": "NA", "tags": []}']
    lines += ['{"x": 2.5, "at": {"city": "b"}, "label": "true"}']
    for gap in ("\n", "\r\n\r\n"):
        schema, rows = learnt(saved(gap.join(lines), "a.jsonl"))
        assert contents(rows) == {"x": [1, None, 2.5], "at.city": ["a", "", "b"]}
        assert (rows.targets.tolist(), schema.kinds()["tags"]) == ([1, 0, 1], "ignored")


@pytest.mark.parametrize("line", ['{"x": 1', "[1, 2]", '{"x": 1} {"x": 2}', '{"x": 1},', "null"])
def test_a_bad_json_line_is_named(line, saved):
    with pytest.raises(DataError, match=r"a.jsonl, line 2: expected a JSON object"):
        read(saved(f'{{"x": 0}}\n{line}\n{{"x": 3}}\n', "a.jsonl"))


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.xlsx"])
def test_a_truncated_binary_file(name, tmp_path, saved):
    frame = pl.DataFrame({"x": range(99)})
    {"a.parquet": frame.write_parquet, "a.feather": frame.write_ipc, "a.xlsx": frame.write_excel}[name](tmp_path / name)
    with pytest.raises(DataError, match=f"{name} cannot be read as"):
        read(saved((tmp_path / name).read_bytes()[:-40], name))


@pytest.mark.parametrize(
    ("source", "message"),
    [(np.ones((2, 2)), "from a ndarray"), ([], "no rows"), ({"x": [1], "y": [1, 2]}, "differ in length")],
)
def test_unusable_data_in_memory(source, message):
    with pytest.raises(DataError, match=message):
        read(source)


def test_too_many_columns(saved):
    with pytest.raises(DataError, match="line 1: 100,001 columns are more than the limit"):
        read(saved(("1," * MAX_COLUMNS + "1\n") * 2))


def test_oversized_cells_and_rows(saved, learnt, monkeypatch):
    monkeypatch.setattr(survey, "MAX_CELL_BYTES", 1000)
    with pytest.raises(DataError, match="line 3, column 'text': this cell is larger than the limit"):
        learnt(saved("text,label\na b,p\n" + "a " * 999 + ",q\n"))
    for module in (streams, quoting):
        monkeypatch.setattr(module, "MAX_ROW_BYTES", 5000)
    for rest in ("a" * 9000, '"' + "a,b\n" * 9000):
        with pytest.raises(DataError, match="line 302: this row is longer than the limit"):
            list(batches(saved("text,label\n" + "a,p\n" * 300 + rest), size=500))


def test_every_worker_names_its_columns_as_the_first_file_does(saved):
    paths = [saved("age,label\n1,a\n", "1.csv"), saved("LABEL,Age\nb,2\n", "2.csv")]
    assert [next(batches(paths, share=(worker, 2))).cells.to_dicts() for worker in (0, 1)] == [
        [{"age": "1", "label": "a"}],
        [{"age": "2", "label": "b"}],
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_every_reader_has_the_same_signature(name):
    reader = pkgutil.resolve_name(f"oddsmith.data.formats.{FORMATS[name].reader}")
    assert list(inspect.signature(reader).parameters) == ["stream", "request"]


@pytest.mark.parametrize("gapped", [False, True])
@pytest.mark.parametrize(("trained", "given"), [(0, 1), (1, 0)])
def test_a_libsvm_file_in_the_other_base_is_stopped(trained, given, gapped, tmp_path, learnt):
    X = np.random.default_rng(0).random((20, 200 if gapped else 5))
    if gapped:  # neither end shows the base
        X[:, np.arange(200) % 5 != 2] = 0
    for base in (0, 1):
        dump_svmlight_file(X, np.arange(20) % 2, str(tmp_path / f"{base}.svm"), zero_based=base == 0)
    schema, rows = learnt(tmp_path / f"{trained}.svm")
    assert (schema.apply(read(tmp_path / f"{trained}.svm")).matrix != rows.matrix).nnz == 0
    with pytest.raises(
        DataError, match=f"counts its indices from {given}, but the training file counted from {trained}"
    ):
        schema.apply(read(tmp_path / f"{given}.svm"))


def test_json_keys_keep_their_written_order(saved):
    names = [f"k{number}" for number in random.Random(0).sample(range(99), 40)]
    row = dict.fromkeys(names, 'a "b": c') | {"é": {f"n{name}": 1 for name in names}}
    table = read(saved(f"{json.dumps(row)}\n" * 3 + '{"late": null, "a": 1}\n', "a.jsonl"))
    assert table.cells.columns == [*names, *(f"é.n{name}" for name in names), "late", "a"]


def test_rows_with_keys_of_their_own_are_refused_but_sparse_rows_are_not(saved):
    for nest in (dict, lambda **keys: {"by": keys}):
        records = [{"x": 1} | nest(**{f"id{row}": 1}) for row in range(1500)]
        with pytest.raises(DataError, match="keys that hardly any rows share: 'id0'"):
            read(saved("\n".join(map(json.dumps, records)), "a.jsonl"))
    with pytest.raises(DataError, match="keys that hardly any rows share"):
        read([{f"id{row}": 1} for row in range(1500)])
    sparse = [{f"w{(40 * row + k) % 1100}": 1 for k in range(40)} for row in range(110)]
    assert read(saved("\n".join(map(json.dumps, sparse)), "a.jsonl")).cells.shape == (110, 1100)


def test_series_are_paired_by_their_index():
    x, code = pd.Series([1.5, 2.5, 3.5], [7, 8, 9]), pd.Series([10**18 + 1, 5], [9, 6])
    table = read({"x": x, "y": pd.Series(["c", "a", "b"], [9, 7, 8]), "code": code})
    assert table.cells.rows() == [(1.5, "a", None), (2.5, "b", None), (3.5, "c", 10**18 + 1), (None, None, 5)]
    assert read({"x": x, "y": list("abc")}).cells["y"].to_list() == list("abc")
    for other in ({"y": x.reset_index(drop=True)}, {"y": x.set_axis([7, 7, 8])}, {"y": x[::-1], "z": [1, 2, 3]}):
        with pytest.raises(DataError, match="differ in their index"):
            read({"x": x} | other)


def written_by(write):
    write(file := io.BytesIO())
    return file.getvalue()


def archived(file, kind):
    with tarfile.open(fileobj=file, mode="w:gz") if kind == "tar" else zipfile.ZipFile(file, "w") as archive:
        archive.addfile(tarfile.TarInfo("a.csv")) if kind == "tar" else archive.writestr("a.csv", "x,y")


FRAME = pd.DataFrame({"x": [1.5, 2.5], "y": ["a", "b"]})
FOREIGN = [
    *(("Stata", written_by(lambda file, v=version: FRAME.to_stata(file, version=v))) for version in (114, 118)),
    *(("pickle", pickle.dumps(FRAME, protocol)) for protocol in (0, 2, 5)),
    *((kind, written_by(lambda file, k=kind: archived(file, k))) for kind in ("tar", "zip")),
    *(("NumPy", written_by(lambda file, s=save: s(file, np.ones(3)))) for save in (np.save, np.savez)),
    ("SPSS", b"$FL2@(#) SPSS DATA FILE\0\0"),
    ("SAS", bytes(12) + b"\xc2\xea\x81\x60"),
    ("SAS", b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!"),
    ("ARFF", b"% Synthetic\r\n%\r\n\r\n@RELATION a\r\n@DATA\r\n1,2\r\n"),
    ("Arrow stream", written_by(pl.DataFrame({"x": [1]}).write_ipc_stream)),
    ("web page", b"<!DOCTYPE html>\n<title>Sign in</title>"),
]


@pytest.mark.parametrize(("kind", "content"), FOREIGN, ids=[kind for kind, _ in FOREIGN])
def test_a_foreign_format_is_named_whatever_its_extension(kind, content, saved):
    for name in ("data", "data.csv"):
        with pytest.raises(DataError, match=rf"{name} (is|holds) [^/]*{kind}"):
            read(saved(content, name))


def test_a_model_given_as_data_is_named(tmp_path):
    oddsmith.train({"x": range(20), "label": list("ab") * 10}, plain=True, C=1).save(tmp_path / "a.odds")
    with pytest.raises(DataError, match="is an Oddsmith model, not data"):
        read(tmp_path / "a.odds")


@pytest.mark.parametrize("cell", [b"a,", b'"a",', b"a\t", b"a "])
@pytest.mark.parametrize("count", [2 * MAX_COLUMNS, 20_000_000])
def test_a_vast_header_is_refused(cell, count, saved):
    with pytest.raises(DataError, match=r"line 1: .*more than the limit of 100,000"):
        read(saved(gzip.compress(cell * count + b"y\n", 1)), Reading(separator=cell[-1:].decode()))


def test_a_vast_row_that_starts_a_block_is_refused(saved):
    with pytest.raises(DataError, match="line 302: this row has 5,000,001 cells"):
        read(saved("x,label\n" + "1,a\n" * 300 + "a," * 5_000_000 + "b\n"))


def test_a_gzipped_parquet_file_is_read_unless_it_expands_without_end(saved, monkeypatch):
    monkeypatch.setattr(streams, "SMALL_UNPACKED_BYTES", 10_000)
    content = written_by(FRAME.to_parquet)
    assert read(saved(gzip.compress(content), "a.parquet.gz")).cells.rows() == [(1.5, "a"), (2.5, "b")]
    with pytest.raises(DataError, match="over 100 times its size"):
        read(saved(gzip.compress(content + bytes(10**6)), "a.parquet.gz"))
