"""Column kinds, and the values that cells are given."""

import csv
import datetime
import io
import random
import re
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest

from oddsmith import DataError, OptionError
from oddsmith.data.cells.words import COMPOSED
from oddsmith.data.options import Reading, Roles
from oddsmith.data.schema.inference import learn_schema
from oddsmith.data.sources import batches, read

RNG = random.Random(0)
WORDS = "the a film was is very not quite good bad dull fine long plot cast".split()  # noqa: SIM905


def text_of(columns, separator=","):
    """A table with these columns, another to learn from, and a label."""
    count = len(next(iter(columns.values())))
    columns = columns | {"other": ["uuv"[n % 3] for n in range(count)], "label": ["pq"[n % 2] for n in range(count)]}
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([columns, *zip(*columns.values(), strict=True)])
    return out.getvalue()


def days(*date):
    return (datetime.datetime(*date) - datetime.datetime(1970, 1, 1)) / datetime.timedelta(days=1)


@pytest.mark.parametrize(
    ("name", "cells", "kind", "note"),
    [
        ("x", ["1", "", "NA", "n/a", "?", "NaN", " ", "2.5"], "number", None),
        ("x", range(60), "number", None),
        ("x", RNG.sample(range(10**6), 500), "number", None),
        ("price_index", RNG.sample(range(200), 150), "number", None),
        ("x", ["5", ""] * 5, "number", None),
        ("x", ["NA", "", "EU"] * 4, "category", None),
        ("x", ["007", "07", "7"] * 4, "category", "leading zeros"),
        ("x", ["1"] * 5000 + ["02"], "category", "leading zeros"),
        ("x", ["0", "1", "2", "3+"] * 10, "category", "mixes numbers with '3+'"),
        ("x", [*range(100), "V57", "V58", "E909", "E812"] * 3, "category", "mixes numbers with 'E812'"),
        ("ward_id", [1, 2, 3, 7] * 10, "category", "codes"),
        ("x", ["New York", "San Luis Obispo", "Oslo"] * 40, "category", None),
        ("x", ["monthly", "MONTHLY", "yearly"] * 4, "category", "are one ('MONTHLY', 'monthly')"),
        ("x", ["AA", "Aa", "aa"] * 4, "category", "'AA', 'Aa', 'aa' are separate levels"),
        ("x", ["36 months", "60 months"] * 9, "category", None),
        ("x", [f"{n} {unit}" for n in range(2, 12) for unit in ("weeks", "years")] * 9, "category", "cannot be read"),
        ("x", [f"{feet}'{inches}\"" for feet in (5, 6) for inches in range(12)] * 9, "category", "cannot be read"),
        ("x", [f"{n}-{n + 9}" for n in range(90)], "ignored", "cannot be read, such as '0-9'"),
        ("x", [f"{day} {month} 2024" for day in range(1, 29) for month in ("févr.", "août")], "text", "cannot be read"),
        ("x", [f"Q{n % 4 + 1} {2000 + n // 4}" for n in range(40)] * 9, "category", "cannot be read"),
        ("x", [f"555-010-{n:04}" for n in range(40)], "ignored", "identifier. To keep it, pass --text x"),
        ("x", [f"{RNG.getrandbits(64):x}" for _ in range(200)], "ignored", "identifier"),
        ("x", [f"AED {n},500.25" for n in range(40)], "text", "cannot be read"),
        ("x", [f"{month}-{n}" for month in ("Jan", "Feb") for n in range(10, 25)] * 9, "category", "cannot be read"),
        ("x", [f"shop {n}" for n in range(30)] * 9, "category", None),
        ("x", [10**17 + n for n in range(12)] * 9, "category", "long codes"),
        ("x", [17 * 10**17 + RNG.randrange(10**16) for _ in range(99)], "number", None),
        ("x", ["1e20", "3e20"] * 9, "number", None),
        ("description", [f"{WORDS[n]} {WORDS[n + 1]}" for n in range(13)] * 9, "category", None),
        ("x", ["|".join(RNG.sample(WORDS, RNG.randrange(1, 4))) for _ in range(900)], "text", None),
        ("x", [f"town{n}, {'NY' if n % 2 else 'OR'}" for n in range(60)] * 9, "category", None),
        ("x", [f"https://example.com/{RNG.choice(WORDS)}/{n}" for n in range(50)], "text", None),
        ("x", [f"{year}-{year % 100 + 1:02}" for year in range(2005, 2020)] * 9, "category", "cannot be read"),
        ("x", ["MAR-1001", "DEC-1002"] * 9, "category", None),
        ("postal", [21340, 10001, 94110] * 9, "category", "codes"),
        ("x", ["1.2.10", "1.3.11", "2.0.12"] * 4, "category", None),
        ("x", [" ".join(RNG.choices(WORDS, k=6)) for _ in range(40)], "text", None),
        ("x", ["".join(RNG.choices("这家店很好吃难面条", k=9)) for _ in range(40)], "text", None),
        ("review", ["red fox", "blue hen"] * 3, "text", None),
        ("x", ["2024-01-31", "", "2023-12-01"], "date", None),
        ("x", [20240131, 20231201] * 2, "date", None),
        ("x", ["same"] * 9, "ignored", "same in every row"),
        ("x", ["1", "1.0"] * 9, "ignored", "same in every row"),
        ("x", [""] * 9, "ignored", "empty"),
        ("id", range(100, 124), "ignored", "identifier"),
        ("PassengerId", RNG.sample(range(10**6), 50), "ignored", "identifier"),
        ("x", range(1, 300), "ignored", "identifier"),
        ("x", [f"{n:04}-AB" for n in range(50)], "ignored", "identifier"),
    ],
)
def test_a_column_gets_its_kind(name, cells, kind, note, saved, learnt):
    schema, _ = learnt(saved(text_of({name: list(cells)})))
    assert schema.kinds()[name] == kind
    assert [note in remark for remark in schema.notes] == [True] * bool(note)


@pytest.mark.parametrize("levels", [["NA", "", "EU"], ["007", "07", "7"]])
def test_na_and_leading_zeros_are_levels(levels, saved, learnt):
    schema, rows = learnt(saved("c,y\n" + "".join(f"{c},{y}\n" for c in levels for y in "0011")), "y")
    assert rows.frame["c"].unique(maintain_order=True).to_list() == levels
    for source in (saved("c\n7\n"), {"c": 7}, {"c": 7.0}):
        assert schema.apply(read(source, schema=schema)).frame["c"].to_list() == ["7"]


@pytest.mark.parametrize("count", [8, 300, 30_000])
@pytest.mark.parametrize("word", ["unknown", "12 kg", "#DIV/0!", "inf", "1,5"])
def test_a_stray_word_never_turns_numbers_into_a_category(word, count, saved, learnt):
    path = saved(text_of({"x": [*(n % 97 / 2 for n in range(count)), word]}))
    with pytest.raises(
        DataError, match=rf"data.csv, line {count + 2}, column 'x': expected a.* number, found '{word}'"
    ):
        learnt(path)
    _, rows = learnt(path, reading=Reading(missing=(word,)))
    assert np.isnan(rows.frame["x"].to_numpy()).tolist() == [False] * count + [True]
    assert learnt(path, category=("x",))[0].kinds()["x"] == "category"


def test_the_error_on_strays_counts_them_and_shows_the_commonest(saved, learnt):
    cells = [*range(100), "<5", "tbc", "tbc", "10-20", "tbc", "<5"]
    with pytest.raises(DataError, match=r"6 of 106 cells.*'tbc' \(3\), '<5' \(2\), '10-20' \(1\)"):
        learnt(saved(text_of({"x": cells})))


@pytest.mark.parametrize("roles", [{}, {"category": ("x",)}])
def test_long_codes_keep_every_digit(roles, saved, learnt):
    codes = [10**18 + n % 5 for n in range(100)]
    for source in (saved(text_of({"x": codes})), {"x": codes, "label": [0, 1] * 50}):
        assert learnt(source, **roles)[1].frame["x"].to_list() == list(map(str, codes))


def test_lists_of_strings_are_text(learnt):
    schema, rows = learnt(pl.DataFrame({"x": [["a", "b c"], [], None], "label": ["p", "q", "p"]}))
    assert (schema.kinds(), rows.frame["x"].to_list()) == ({"x": "text"}, ["a;b c", "", ""])


@pytest.mark.parametrize(
    "extra",
    [
        [["How old are you?", "Where do you live?", "Would you stay"]],
        [["Age", "Region", "Stay"], ['{"ImportId":"QID1"}', '{"ImportId":"QID2"}', '{"ImportId":"QID3"}']],
        [["Open-Ended Response", "", "Response"]],
    ],
)
def test_the_further_header_rows_of_a_survey_are_not_data(extra, saved, learnt, contents):
    answers = [[str(20 + n % 37), "uvw"[n % 3], "pq"[n % 2]] for n in range(60)]
    frame = pd.DataFrame([*extra, *answers], columns=["age", "region", "label"])
    _, clean = learnt(frame[len(extra) :])
    for source in (frame, saved(frame.to_csv(index=False))):
        schema, rows = learnt(source)
        assert (schema.label.classes, contents(rows)) == (["p", "q"], contents(clean))
        assert schema.apply(read(source, schema=schema)).n_rows == 60


def test_a_first_row_with_a_rare_label_is_data(learnt):
    assert learnt({"x": ["odd", *"uv" * 30], "z": list("abc" * 21)[:61], "label": ["rare", *"pq" * 30]})[1].n_rows == 61


def test_a_row_of_units_is_named(saved, learnt):
    with pytest.raises(DataError, match=r"line 2, column 'mass'.*\n.*units"):
        learnt(saved("mass,y\nkg,-\n1.5,a\n2.5,b\n3.5,a\n"), "y")


def test_missing_marks_are_remembered(saved, learnt, contents):
    schema, _ = learnt(saved(text_of({"x": [1, -999, 3], "c": "a-b"})), reading=Reading(missing=("-999", "-")))
    rows = schema.apply(read([{"x": -999.0, "c": "-", "other": "u"}, {"x": 2, "c": "a", "other": "u"}], schema=schema))
    assert contents(rows) == {"x": [None, 2], "c": ["", "a"], "other": ["u", "u"]}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "-0,25", "3"], [1.5, -0.25, 3]),
        (["1.234,5", "1.234", "12"], [1234.5, 1234, 12]),
        (["1,234.5", "1,234", "12"], [1234.5, 1234, 12]),
        (["1,234,567", "1,234", "12,34,567"], [1234567, 1234, 1234567]),
        (["1 234", "1\u00a0234 567", "1'000"], [1234, 1234567, 1000]),
        (["$1,200.50", "-$3", "(4.00)", "5 $", "−6"], [1200.5, -3, -4, 5, -6]),
        (["12.5%", "50 %", "NA"], [0.125, 0.5, None]),
        (["1e3", "1.5E-2", ".5", "5.", "+2", "'7'"], [1000, 0.015, 0.5, 5, 2, 7]),
    ],
)
def test_numbers_as_spreadsheets_show_them(cells, values, saved, learnt, contents):
    path = saved(text_of({"x": cells}, ";"))
    assert contents(learnt(path)[1])["x"] == values
    plain, _ = learnt(saved(text_of({"x": [0.5, 2]}), "plain.csv"))
    if "%" not in cells[0]:  # a percent sign that training did not have is refused
        assert contents(plain.apply(read(path, schema=plain)))["x"] == values


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_three_digits_after_a_mark_are_never_guessed(mark, other, saved, learnt, contents):
    column = {"x": [f"1{mark}250", "900", f"12{mark}500"]}
    path = saved(text_of(column, ";"))
    with pytest.raises(DataError, match=r"line 2, column 'x'.*\n.*--decimal"):
        learnt(path)
    assert contents(learnt(path, reading=Reading(decimal=mark))[1])["x"] == [1.25, 900, 12.5]

    telling = saved(text_of(column | {"z": [f"0{other}5", "1", "2"]}), "telling.csv")
    plain, _ = learnt(saved(text_of({"x": [1, 2], "z": [0.5, 2]}), "plain.csv"))
    schema, rows = learnt(telling)
    assert contents(rows)["x"] == contents(plain.apply(read(telling, schema=plain)))["x"] == [1250, 900, 12500]
    assert schema.apply(read({"x": f"2{mark}000", "z": 1, "other": "u"}, schema=schema)).frame["x"][0] == 2000


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y", "%d %b %Y"),
        *("%d-%b-%y", "%B %d, %Y", "%a, %d %B %Y", "%Y年%m月%d日", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z"),
        *("%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M", "%d%b%Y:%H:%M:%S", "%d%b%y:%H:%M:%S", "%d/%b/%Y:%H:%M:%S +0200"),
        *("%Y%m%dT%H%M%S", "%d-%b-%y %I.%M.%S.000 %p", "%Y-%m-%d %H:%M:%S,000", "%B %d, %Y at %I:%M %p"),
    ],
)
def test_date_spellings_give_the_same_days(spelling, saved, learnt):
    rng = random.Random(spelling)
    moments = [datetime.datetime(1990, 1, 1) + datetime.timedelta(minutes=rng.randrange(2 * 10**7)) for _ in range(99)]
    parts = 5 if "%M" in spelling else 3
    schema, rows = learnt(saved(text_of({"x": [moment.strftime(spelling) for moment in moments]})))
    assert schema.kinds()["x"] == "date"
    assert rows.frame["x"].to_list() == pytest.approx([days(*m.timetuple()[:parts]) for m in moments], abs=1e-9)


def test_time_zones_and_ordinals(saved, learnt):
    _, rows = learnt(saved(text_of({"x": ["2024-03-01T00:30:00+02:00", "1st of March 2024", "Sept 3rd, 2024"]})))
    assert rows.frame["x"].to_list() == pytest.approx([days(2024, 3, 1, 0, 30), days(2024, 3, 1), days(2024, 9, 3)])


def test_day_and_month_are_never_guessed(saved, learnt):
    unclear = saved(text_of({"x": ["01/01/2024", "01/02/2024"]}), "unclear.csv")
    with pytest.raises(DataError, match=r"line 3, column 'x': the day cannot be told.*'01/02/2024'.*\n.*--dates"):
        learnt(unclear)
    assert learnt(unclear, reading=Reading(dates="mdy"))[1].frame["x"][1] == days(2024, 1, 2)
    schema, _ = learnt(saved(text_of({"x": ["13/01/2024", "01/02/2024"]})))
    assert schema.apply(read(unclear, schema=schema)).frame["x"][1] == days(2024, 2, 1)


@pytest.mark.parametrize("cell", ["2023-02-29", "soon", "01/13/2024"])
def test_a_bad_date_is_named(cell, saved, learnt):
    with pytest.raises(DataError, match=rf"line 5, column 'x': expected a date, found '{cell}'"):
        learnt(saved(text_of({"x": ["13/01/2024", "14/01/2024", "15/01/2024", cell]})))


def test_columns_are_matched_by_name(saved, learnt, contents):
    schema, _ = learnt(saved("Age,Le_café,y\n1,a,p\n2,b,q\n"), "Y")
    table = read(saved("extra, LE CAFE\u0301 ,age\nz,b,5\n"), schema=schema)
    assert contents(schema.apply(table)) == {"Age": [5], "Le_café": ["b"]}
    with pytest.raises(DataError, match=r"no column 'Age'.*\nDid you mean 'Ages'"):
        schema.apply(read(saved("Ages,Le_café\n5,b\n"), schema=schema))


def test_a_headerless_file_may_lack_its_label(saved, learnt, contents):
    schema, _ = learnt(saved("p,1,a\nq,2,b\np,3,a\n"), "1")
    for text in ("5,b\n", "q,5,b\n", "5,b,\n"):
        assert contents(schema.apply(read(saved(text), schema=schema))) == {"2": [5], "3": ["b"]}
        assert schema.has_labels(read(saved(text), schema=schema)) == text.startswith("q")
    with pytest.raises(DataError, match="has 2 columns, but the training file had 3"):
        schema.apply(read(saved("5,b\n"), schema=schema), labelled=True)


def test_numbered_columns_are_never_matched_by_accident(saved, learnt, contents):
    frame = pd.DataFrame([["p", 1.5, 7], ["q", 2.5, 8], ["p", 3.5, 9]])
    headerless = saved(frame.to_csv(header=False, index=False), "headerless.csv")
    schema, rows = learnt(headerless, "1")
    assert contents(schema.apply(read(frame, schema=schema))) == contents(rows)
    schema, rows = learnt(frame, "0")
    assert contents(schema.apply(read(saved(frame.to_csv(index=False)), schema=schema))) == contents(rows)
    with pytest.raises(DataError, match="no header that names the model's columns"):
        schema.apply(read(headerless, schema=schema))


def test_a_word_in_most_rows_does_not_hide_a_measurement(saved, learnt):
    with pytest.raises(DataError, match="found 'unknown'"):
        learnt(saved(text_of({"x": ["unknown"] * 500 + [n / 4 for n in range(30)]})))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
def test_a_blank_line_in_a_single_column_is_a_row_unless_it_is_last(end, saved):
    table = read(saved(end.join(["x", "1", "", '""', "2", "", ""])))
    assert table.cells["x"].to_list() == ["1", None, "", "2"]
    assert list(table.notes) == ["Skipped the blank lines at the end (1 row)."]


def test_blank_rows_within_a_table_are_reported(saved):
    assert list(read(saved("x,y\n1,2\n,\n3,4\n,\n")).notes) == ["Skipped blank rows (1 row)."]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([" $ 1,200.50 ", " $ (12.00)", " $ -   ", "($3.00)"], [1200.5, -12, 0, -3]),
        (["USD 5.25", "7 USD"], [5.25, 7]),
        (["R$ 5,25", "R$ 1.200,00"], [5.25, 1200]),
        (["12.5-", "3"], [-12.5, 3]),
        (["(5%)", "50%"], [-0.05, 0.5]),
        ([f"{n / 4} kg" for n in range(12)] + ["n/a"], [n / 4 for n in range(12)] + [None]),
        ([f"{n * 7},5m²" for n in range(3000)], [n * 7 + 0.5 for n in range(3000)]),
        (["1 day"] + [f"{n} days" for n in range(2, 13)], list(range(1, 13))),
        ([f"{n:02}:30" for n in range(24)], [60 * n + 30 for n in range(24)]),
        ([f"{n or 12}:05:00 {half}" for half in ("AM", "pm") for n in range(12)], [60 * n + 5 for n in range(24)]),
        (["2023-12", "2024-01"], [days(2023, 12, 1), days(2024, 1, 1)]),
        (["Dec-2023", "January 2024"], [days(2023, 12, 1), days(2024, 1, 1)]),
        (["31JAN2024", "01FEB2024"], [days(2024, 1, 31), days(2024, 2, 1)]),
        (["2024-01-31 07:00 EST", "2024-07-01 14:00:00 CEST"], [days(2024, 1, 31, 7), days(2024, 7, 1, 14)]),
        (["Mon Apr 06 05:00:00 PDT 2009", "Tue Apr  7 06:00:00 2009"], [days(2009, 4, 6, 5), days(2009, 4, 7, 6)]),
        ([f"${n}K" for n in range(10)] + ["$1.25M", "$2 bn", "$70"], [1e3 * n for n in range(10)] + [1.25e6, 2e9, 70]),
        ([f"{n}K" for n in range(280, 300)], list(range(280, 300))),
        (["\u200e-1.5", "2\u200b"], [-1.5, 2]),
        (["\uff11\uff12\uff0e\uff15", "3"], [12.5, 3]),
    ],
)
def test_amounts_units_times_and_months_keep_their_values(cells, values, saved, learnt, contents):
    assert contents(learnt(saved(text_of({"x": cells})))[1])["x"] == values


def test_another_unit_or_currency_is_refused(saved, learnt):
    schema, _ = learnt(saved(text_of({"x": [f"{n} kg" for n in range(20)]})))
    assert schema.apply(read({"x": ["3kg", "4"], "other": ["u", "v"]})).frame["x"].to_list() == [3, 4]
    with pytest.raises(DataError, match="expected a number, found '3 lb'"):
        schema.apply(read({"x": "3 lb", "other": "u"}))
    with pytest.raises(DataError, match=r"line 3, column 'x': '¥700' is not in \$"):
        learnt(saved(text_of({"x": ["$5", "¥700"]})))


def test_a_frames_durations_and_times_are_numbers(learnt, contents):
    waits, times = pd.to_timedelta(range(12), unit="m"), [datetime.time(hour) for hour in range(12)]
    _, rows = learnt(pd.DataFrame({"wait": waits, "at": times, "label": [0, 1] * 6}))
    assert contents(rows) == {"wait": list(range(0, 720, 60)), "at": list(range(0, 720, 60))}


def test_weights_groups_and_times(saved, learnt):
    path = saved("x,w,who,day,y\n1,2,a,2024-01-02,p\n2,0,b,2024-01-03,r\n3,.5,a,2024-01-01,q\n4,1,,,q\n5,1,,,p\n")
    schema, rows = learnt(path, "y", weight="w", group="who", time="day")
    assert schema.kinds() == {"x": "number", "w": "ignored", "who": "ignored", "day": "date"}
    assert (schema.label.classes, rows.source_rows.tolist()) == (["p", "q"], [0, 2, 3, 4])
    assert rows.weights.tolist() == [2, 0.5, 1, 1]
    assert rows.groups[0] == rows.groups[1] and len(set(rows.groups)) == 3
    assert rows.times.tolist() == [days(2024, 1, 2), days(2024, 1, 1), -np.inf, -np.inf]
    with pytest.raises(DataError, match="line 3, column 'w': a weight must be"):
        learnt(saved("x,w,y\n1,1,p\n2,-1,q\n"), "y", weight="w")


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"drop": ("x",), "text": ("x",)}, "both --drop and --text"),
        ({"drop": ("label",)}, "both --label and --drop"),
        ({"time": "other"}, "--time needs dates or numbers"),
        ({"drop": ("z",)}, "no column 'z'"),
        ({"drop": ("x", "other")}, "nothing to learn from"),
    ],
)
def test_contradictory_roles_are_refused(roles, message, saved, learnt):
    with pytest.raises((OptionError, DataError), match=message):
        learnt(saved(text_of({"x": [1, 2, 3]})), **roles)


def random_frame(rng, count):
    def sometimes(value):
        return None if rng.random() < 0.1 else value

    makers = {
        "amount": lambda: sometimes(rng.gauss(0, 1) * 10.0 ** rng.randrange(-12, 12)),
        "count": lambda: sometimes(rng.randrange(50)),
        "colour": lambda: sometimes(rng.choice(["red", "grün", "青", "a,b", 'say "x"'])),
        "flag": lambda: sometimes(rng.random() < 0.5),
        "day": lambda: sometimes(datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(999))),
        "remark": lambda: " ".join(rng.choices(WORDS, k=5)) + "\n" + " ".join(rng.choices(WORDS, k=5)),
        "label": lambda: rng.randrange(3),
    }
    return pl.DataFrame({name: [make() for _ in range(count)] for name, make in makers.items()})


def as_pandas(frame):
    return pd.DataFrame(frame.to_dict(as_series=False)).astype({"day": "datetime64[s]"})


FORMS = {
    "data.csv": pl.DataFrame.write_csv,
    "data.tsv": lambda frame, path: frame.write_csv(path, separator="\t"),
    "german.csv": lambda frame, path: frame.write_csv(path, separator=";", decimal_comma=True, date_format="%d.%m.%Y"),
    "pandas.csv.gz": lambda frame, path: as_pandas(frame).to_csv(path, index=False),
    "data [1].PARQUET": pl.DataFrame.write_parquet,
    "pandas.parquet": lambda frame, path: as_pandas(frame).set_axis(np.arange(len(frame)) ** 2).to_parquet(path),
    "data.jsonl": pl.DataFrame.write_ndjson,
    "no extension": pl.DataFrame.write_ndjson,
    "данные.xlsx": pl.DataFrame.write_excel,
    "lazy": lambda frame, _: frame.lazy(),
    "pandas": lambda frame, _: as_pandas(frame),
    "nullable pandas": lambda frame, _: as_pandas(frame).convert_dtypes().astype({"colour": "category"}),
    "lists": lambda frame, _: frame.to_dict(as_series=False),
    "records": lambda frame, _: frame.to_dicts(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [40, 300])
def test_every_form_of_a_table_gives_the_same_rows(form, count, tmp_path, learnt, contents):
    frame, path = random_frame(random.Random(count), count), tmp_path / form
    in_memory = FORMS[form](frame, path)
    schema, rows = learnt(path if path.exists() else in_memory)
    assert list(schema.kinds().values()) == ["number", "number", "category", "category", "date", "text"]
    assert (schema.notes, schema.label.classes) == ([], ["0", "1", "2"])
    assert rows.targets.tolist() == frame["label"].to_list()
    found = contents(rows)
    del found["amount"]
    np.testing.assert_allclose(
        rows.frame["amount"], frame["amount"], 1e-15 * form.endswith("xlsx")
    )  # it keeps 16 digits
    assert found == {
        "count": frame["count"].to_list(),
        "colour": frame["colour"].fill_null("").to_list(),
        "flag": [{None: "", True: "true", False: "false"}[flag] for flag in frame["flag"]],
        "day": [day and days(*day.timetuple()[:3]) for day in frame["day"]],
        "remark": frame["remark"].to_list(),
    }


@pytest.mark.parametrize("form", ["german.csv", "data.jsonl", "data [1].PARQUET"])
def test_batches_give_the_schema_and_rows_of_the_whole(form, tmp_path, learnt):
    path = tmp_path / form
    FORMS[form](random_frame(random.Random(1), 12_000), path)
    schema, rows = learnt(path)
    parts = list(batches(path, size=200_000))
    streamed = learn_schema(parts, Roles())
    assert len(parts) > 3
    assert (streamed.columns, streamed.label) == (schema.columns, schema.label)
    assert pl.concat([streamed.apply(part).frame for part in parts]).equals(rows.frame)


def test_one_row_is_read_as_it_would_be_among_many(learnt, contents):
    frame = random_frame(random.Random(2), 100)
    schema, rows = learnt(frame)
    expected = contents(rows)
    for position, record in enumerate(frame.to_dicts()):
        as_text = {name: None if value is None else f"{value}" for name, value in record.items()}
        for row in (record, as_text):
            alone = contents(schema.apply(read(row, schema=schema)))
            assert alone == {name: [cells[position]] for name, cells in expected.items()}


def test_the_characters_that_skip_normalising_never_need_it():
    composed = re.findall(f"[{COMPOSED}]", "".join(map(chr, range(0x10000))))
    assert len(composed) > 40_000 and unicodedata.is_normalized("NFC", "".join(composed))
    assert not any(unicodedata.combining(letter) for letter in composed)
    pairs = (unicodedata.decomposition(chr(n)).split() for n in range(0x20000))
    assert not {chr(int(pair[1], 16)) for pair in pairs if len(pair) == 2 and "<" not in pair[0]} & set(composed)
