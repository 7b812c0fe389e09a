"""A model reads new rows as it read its training rows, whatever their type or spelling, or stops by name."""

import datetime as dt
import json
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import oddsmith
from oddsmith import DataError
from oddsmith.data.cells.dates import first_year_for
from oddsmith.data.options import Roles
from oddsmith.data.schema.inference import learn_schema
from oddsmith.data.schema.labels import UNSEEN
from oddsmith.data.schema.schema import Column
from oddsmith.data.sources import batches, read
from oddsmith.features.table.categories import LevelIndex
from oddsmith.model.profiles import ColumnWatch, profile_columns


def with_label(cells):
    return {"x": cells, "label": ["pq"[n % 2] for n in range(len(cells))]}


def trained_on(cells, **roles):
    return learn_schema(read(with_label(cells)), Roles(**roles))


def as_read(schema, source):
    source = {"x": source} if isinstance(source, list | pd.Series | pl.Series) else source
    return schema.apply(read(source, schema=schema)).frame["x"].to_list()


def days(*moment):
    return (dt.datetime(*moment) - dt.datetime(1970, 1, 1)) / dt.timedelta(days=1)


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    ("levels", "asked", "place"),
    [
        ([False, True], 1, 1),
        ([False, True], 0.0, 0),
        (["FALSE", "TRUE"], "1.0", 1),
        ([0, 1, 2], True, 1),
        (["02139", "10001"], 2139, 0),
        (["02139", "10001"], 2139.0, 0),
        ([2139, 10001], "02139", 0),
        (["007", "07", "7"], 7, 2),
        (["007", "07", "1"], 7, -1),
        (["gold", "NA"], None, 1),
        (["gold", "None"], float("nan"), 1),
        (["gold", None], "NA", 1),
        (["gold", "NA", "NULL"], None, -1),
        (["mild", "none"], None, -1),
        (pl.Series([0.1, 0.7], dtype=pl.Float32), 0.7, 1),
        ([0.1, 0.7], float(np.float32(0.7)), 1),
        ([0.1, float(np.float32(0.7))], "0.70", 1),
        (["09:30", "17:00"], dt.time(17), 1),
        (["2024-01-31", "2024-02-29"], dt.datetime(2024, 2, 29), 1),
        (["north", "south"], "so\u200buth\ufeff", 1),
        ([10**17, 10**17 + 1], 10**17 + 1, 1),
        ([10**17, 10**17 + 1], float(10**17 + 1), -1),
    ],
)
def test_a_level_is_found_in_any_type_that_leaves_no_doubt(levels, asked, place, copies):
    schema = trained_on(levels, category=("x",))
    index = LevelIndex(tuple(as_read(schema, levels)))
    assert index(pl.Series(as_read(schema, [asked] * copies))).tolist() == [place] * copies


@pytest.mark.parametrize(
    ("classes", "asked", "target"),
    [
        (["01", "02"], 2, 1),
        (["1", "01", "001"], 1, 2),
        (["01", "001"], 1, UNSEEN),
        (pl.Series([0.1, 0.7], dtype=pl.Float32), float(np.float32(0.7)), 1),
        ([False, True], 1.0, 1),
    ],
)
def test_so_is_a_class(classes, asked, target):
    schema = learn_schema(read({"x": range(len(classes)), "label": classes}), Roles(task="classify", number=("x",)))
    assert schema.apply(read({"x": 1, "label": asked}), labelled=True).targets.tolist() == [target]


@pytest.mark.parametrize("copies", [1, 100])
def test_a_text_that_marks_a_null_is_empty(copies):
    schema = trained_on(["a b", "c d"], text=("x",))
    assert as_read(schema, ["NA", None, " None", "none", "NA b"] * copies) == ["", "", "", "none", "NA b"] * copies


def test_truths_are_numbers_only_in_a_column_of_zeros_and_ones():
    assert as_read(trained_on([0, 1, 1]), [True, False]) == as_read(trained_on(["1", "False"]), ["TRUE", "0"]) == [1, 0]
    with pytest.raises(DataError, match="expected a number, found 'true'"):
        as_read(trained_on([0, 1, 2]), [True])


SECONDS = list(range(75, 5000, 97))
DURATIONS = {
    "timedelta": lambda s: dt.timedelta(seconds=s),
    "time": lambda s: dt.time(s // 3600, s // 60 % 60, s % 60),
    "python": lambda s: str(dt.timedelta(seconds=s)),
    "pandas": lambda s: str(pd.Timedelta(seconds=s)),
    "iso": lambda s: pd.Timedelta(seconds=s).isoformat(),
    "words": lambda s: f"{s // 60} min {s % 60}s",
    "short": lambda s: f"{s // 60}:{s % 60:02}",
    "player": lambda s: str(dt.timedelta(seconds=s)).removeprefix("0:"),
    "unit": lambda s: f"{s} sec",
}


@pytest.mark.parametrize("asked", DURATIONS)
@pytest.mark.parametrize("trained", DURATIONS)
def test_a_duration_is_the_same_in_every_spelling(trained, asked):
    cells, other = ([DURATIONS[form](s) for s in SECONDS] for form in (trained, asked))
    schema = trained_on(cells)
    expected = np.divide(SECONDS, 60 if trained in ("time", "python") else 1)
    np.testing.assert_allclose(as_read(schema, cells), expected)
    if trained == "unit" and asked in ("short", "player"):
        with pytest.raises(DataError, match=r"column 'x'.*1:15"):
            as_read(schema, other)
    else:
        np.testing.assert_allclose(as_read(schema, other), expected)


def test_durations_of_any_length_and_sign():
    rng = np.random.default_rng(0)
    lengths = pd.to_timedelta(rng.integers(-(10**9), 10**9, 50), "ms")
    schema = trained_on(pd.Series(lengths))
    for cells in (map(str, lengths), map(str, lengths.to_pytimedelta())):
        np.testing.assert_allclose(as_read(schema, list(cells)), lengths.total_seconds())
    assert as_read(schema, ["100:00:01", "-0:00:30", "1.02:00:00", "P1W", "1:02.5"]) == [
        360001,
        -30,
        93600,
        604800,
        62.5,
    ]


def test_a_short_time_is_read_by_the_range_of_training_or_refused():
    timesheet = trained_on([f"{hours}:30" for hours in range(20, 60)])
    assert as_read(timesheet, [dt.timedelta(hours=37.5)]) == as_read(timesheet, ["37:30"])
    shifts = trained_on([f"{hour:02}:30" for hour in range(24)])
    assert as_read(shifts, [dt.time(0, 10), dt.time(9, 30)]) == as_read(shifts, ["12:10 AM", "09:30:00"]) == [10, 570]
    with pytest.raises(DataError, match=r"'12:30': it may be hours and minutes, or minutes and seconds"):
        as_read(trained_on([dt.timedelta(seconds=9**n) for n in range(7)]), ["12:30"])


@pytest.mark.parametrize(
    ("trained", "asked", "message"),
    [
        (["5%", "7.5%"], [5], "'5' has no percent sign"),
        (["5%", "7.5%"], ["6%", "0.05"], "row 1, column 'x': '0.05' has no percent sign"),
        ([5, 7.5], ["5%"], "'5%' has a percent sign"),
        (["$5", "$7.50"], ["5%"], "'5%' has a percent sign"),
        (["$5", "$7.50"], ["€5"], r"'€5' is not in \$"),
        (["5 EUR", "7 EUR"], ["5 GBP"], "'5 GBP' is not in €"),
        ([f"{n} kg" for n in range(20)], ["$5"], r"'\$5' is not in 'kg'"),
        ([f"{n} kg" for n in range(20)], ["5 g"], "found '5 g'"),
        ([f"{n} m" for n in range(20)], ["5 min"], "found '5 min'"),
        (["0:10:00", "0:45:00"], [1800], "'1800' has no unit, and in minutes"),
        ([dt.timedelta(hours=1), dt.timedelta(hours=9)], [0.25], "'0.25' has no unit, and in seconds"),
        (["1,5", "2,25"], ["15.125"], "with a decimal point, but 15125"),
        (["1.5", "2.25"], ["15,125"], "with a decimal point, but 15.125"),
    ],
)
def test_a_cell_that_contradicts_training_is_named(trained, asked, message):
    with pytest.raises(DataError, match=message):
        as_read(trained_on(trained), asked)


def test_a_cell_that_agrees_with_training_is_read():
    assert as_read(trained_on(["5%", "0", "7.5%"]), ["50 %", "0"]) == [0.5, 0]
    assert as_read(trained_on(["$5", "$7.50"]), ["USD 3", "4", "$1,250"]) == [3, 4, 1250]
    assert as_read(trained_on(["1,5", "2,25"]), ["15,125"]) == as_read(trained_on(["1,5", "2"]), [15.125]) == [15.125]
    assert as_read(trained_on([f"{n} min" for n in range(20)]), ["1h 30m", "2 hours", "7"]) == [90, 120, 7]


def test_a_bare_number_is_in_the_unit_of_its_column():
    assert as_read(trained_on(["0:10:00", "0:45:00"]), [30]) == [30]
    assert as_read(trained_on([dt.timedelta(hours=1), dt.timedelta(hours=9)]), ["7200"]) == [7200]


def test_a_measured_label_keeps_its_percent_sign():
    schema = learn_schema(read({"x": [1, 2, 4], "label": ["1.5%", "2.5%", "4%"]}))
    with pytest.raises(DataError, match=r"column 'label': '2.5' has no percent sign"):
        schema.apply(read({"x": 1, "label": 2.5}), labelled=True)


def test_the_decimal_mark_of_one_kind_of_file_says_nothing_of_another(saved):
    german = learn_schema(read(saved("x;label\n1.234,5;p\n7,25;q\n")))
    assert as_read(german, saved("x;other\n15.125;a\n")) == [15125]
    assert as_read(german, saved("x,other\n15.125,a\n")) == [15.125]
    with pytest.raises(DataError, match="--decimal"):
        as_read(learn_schema(read(saved("x,label\n1234.5,p\n7.25,q\n"))), saved("x;other\n15.125;a\n"))


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_a_percent_sign_on_part_of_a_column_stops_training(memory, saved):
    rows = [f"{n % 89 + 1}.5{'%' * (n >= 59_000)},{'pq'[n % 2]}\n" for n in range(60_000)]
    with pytest.raises(DataError, match=r"line 2, column 'x': '1.5' has no percent sign"):
        oddsmith.train(saved("x,label\n" + "".join(rows)), memory=memory)


@pytest.mark.parametrize(
    ("years", "meant"),
    [
        (range(1935, 2004), [1935, 1950, 2003, 2010]),
        (range(1926, 2025), [1926, 2024]),
        (range(2060, 2090), [2075, 2101]),
        (range(1850, 1900), [1850, 1905]),
        ([1, 1900, 9999, *range(2020, 2025)], [1999, 2024, 2040]),
    ],
)
def test_two_digit_years_fall_in_the_century_of_training(years, meant):
    schema = trained_on([f"{year:04}-03-15" for year in years])
    assert as_read(schema, [f"03/15/{year % 100:02}" for year in meant]) == [days(year, 3, 15) for year in meant]


@pytest.mark.parametrize("years", [range(1935, 2004), range(1940, 1966), range(2015, 2040), range(1995, 2005)])
def test_two_digit_years_in_training_are_one_run(years):
    cells = [f"15/03/{year % 100:02}" for year in years]
    assert as_read(trained_on(cells), cells) == [days(year, 3, 15) for year in years]
    assert first_year_for(set(years)) <= years[0]


@pytest.mark.parametrize(
    "spelling", ["{y:04}-{m:02}-{d:02}", "{y:04}-{m:02}-{d:02} 00:00:00", "{d}/{m}/{y:04}", "{y:04}{m:02}{d:02}"]
)
def test_the_first_and_last_days_of_the_calendar_are_dates(spelling):
    dates = [(2024, 1, 31), (1, 1, 1), (9999, 12, 31)] * 30
    cells = [spelling.format(y=y, m=m, d=d) for y, m, d in dates]
    assert as_read(trained_on(cells), cells) == [days(*date) for date in dates]


@pytest.mark.parametrize("zone", [ZoneInfo("Australia/Sydney"), dt.timezone(dt.timedelta(hours=5.5))], ids=str)
def test_a_timestamp_keeps_its_local_hour(zone):
    local = [dt.datetime(2024, month, 6, 23 - month, 30) for month in range(1, 13)]
    expected = [days(*moment.timetuple()[:5]) for moment in local]
    aware = [moment.replace(tzinfo=zone) for moment in local]
    forms = [pd.Series(aware), aware, [moment.isoformat() for moment in aware], local]
    for schema in map(trained_on, forms):
        for cells in forms:
            assert as_read(schema, cells) == pytest.approx(expected, abs=1e-9)
    in_utc = pd.Series(aware).dt.tz_convert("UTC")
    assert as_read(trained_on(forms[0]), in_utc) == pytest.approx(expected, abs=1e-9)
    assert as_read(trained_on(in_utc), aware) == pytest.approx(
        [moment.timestamp() / 86400 for moment in aware], abs=1e-9
    )


def test_rows_are_ordered_by_the_instant_of_their_time():
    table = read(with_label(["2024-01-01T23:00:00+10:00", "2024-01-01T12:00:00-06:00"]))
    times = learn_schema(table, Roles(time="x")).apply(table, labelled=True).times
    assert times.tolist() == pytest.approx([days(2024, 1, 1, 13), days(2024, 1, 1, 18)], abs=1e-9)


def test_a_column_of_format_1_is_read_as_it_was_trained():
    def old(kind, **fields):
        return replace(trained_on([1, 2]), columns=[Column("x", kind, **fields)], semicolons=None)

    zoned = pd.Series([pd.Timestamp("2024-03-01 04:00", tz="Asia/Tokyo")])
    assert as_read(old("date"), zoned) == as_read(old("date"), ["2024-03-01 04:00+09:00"]) == [days(2024, 2, 29, 19)]
    assert as_read(old("number", notation="hh:mm"), ["09:30:59", "1:05 pm"]) == [570, 785]
    assert as_read(old("number"), ["5%"]) == as_read(old("number"), [0.05]) == [0.05]
    assert as_read(old("number"), [dt.timedelta(minutes=2)]) == [120]


def test_batches_learn_the_formats_of_the_whole(saved):
    rows = [
        f"{n % 50}:{n % 60:02};{n % 7 + 1}.{n % 900 + 100},5 €;15/03/{(40 + n // 100) % 100:02};{'pq'[n % 2]}\n"
        for n in range(7000)
    ]
    path = saved("lap;price;born;label\n" + "".join(rows))
    whole = learn_schema(read(path))
    assert learn_schema(batches(path, size=20_000)).columns == whole.columns
    lap, price, born = whole.columns
    assert (lap.notation, price.symbol, price.decimal) == ("m:ss", "€", ",") and 1910 <= born.first_year <= 1940


@pytest.mark.parametrize("form", ["records", "one block", "a block for each row"])
def test_a_number_beside_strings_has_no_decimal_mark(form, saved):
    rows = [{"x": 6.096}, {"x": "NA"}, {"x": "1,5"}, {"x": 2.25}, {"x": 3.0}]
    schema = trained_on(["1.234,5", "7,25"])
    for n_rows in (2, 5):
        lines = [f"{json.dumps(row)}\n" for row in rows[:n_rows]]
        files = [saved(text, f"{n}.jsonl") for n, text in enumerate(["".join(lines)] if form == "one block" else lines)]
        source = rows[:n_rows] if form == "records" else files
        found = schema.apply(read(source, schema=schema)).frame["x"]
        np.testing.assert_array_equal(found, [6.096, np.nan, 1.5, 2.25, 3][:n_rows])


def test_a_duration_is_refused_where_training_had_bare_numbers():
    with pytest.raises(DataError, match="row 1, column 'x': this is a time, but training had bare numbers"):
        as_read(trained_on([0.25, 0.5, 1.75]), [None, dt.timedelta(hours=6)])


def test_a_level_in_another_spelling_is_neither_drift_nor_a_gap():
    trained = pl.DataFrame({"flag": ["true", "false"] * 50, "plan": ["NA", "gold", "gold", "Basic"] * 25})
    asked = pl.DataFrame({"flag": ["1", "0"] * 50, "plan": ["", "gold", "Gold", "basic"] * 25})
    profiles = profile_columns(trained, dict.fromkeys(trained.columns, "category"))
    assert [own.count(asked[own.name]).tolist() for own in profiles] == [[50, 50, 0], [50, 25, 25, 0]]
    (watch := ColumnWatch(profiles)).add(asked[:1])
    assert not list(watch.alarms())


@pytest.mark.parametrize("n_rows", [1, 200])
@pytest.mark.parametrize("column", ["x", "day"])
def test_a_cell_of_invisible_characters_is_empty(column, n_rows):
    rows = {"x": [str(k / 7) for k in range(200)], "day": [f"2024-03-{k % 28 + 1:02}" for k in range(200)]}
    rows["label"] = [k % 3 == 0 for k in range(200)]
    blank, invisible = (pl.DataFrame(rows | {column: [cell, *rows[column][1:]]}) for cell in ("", "\u200b"))
    expected = oddsmith.train(blank, C=1).predict_proba(blank[:n_rows])
    np.testing.assert_allclose(oddsmith.train(invisible, C=1).predict_proba(invisible[:n_rows]), expected)
