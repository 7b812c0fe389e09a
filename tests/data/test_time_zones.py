"""A model that was trained on local times reads times in UTC by the same clock, or stops."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from oddsmith import DataError
from oddsmith.data.options import Roles
from oddsmith.data.schema.inference import learn_schema
from oddsmith.data.sources import read


def trained_on(cells):
    return learn_schema(read({"x": cells, "label": ["pq"[n % 2] for n in range(len(cells))]}), Roles())


def as_read(schema, cells):
    return schema.apply(read({"x": cells}, schema=schema)).frame["x"].to_list()


def moments_of(year, zone):
    hours = np.random.default_rng(year).integers(0, 365 * 24, 300).tolist()
    return [(dt.datetime(year, 1, 1, tzinfo=dt.UTC) + dt.timedelta(hours=n)).astimezone(ZoneInfo(zone)) for n in hours]


@pytest.mark.parametrize("zone", ["Europe/Paris", "Europe/Lisbon", "America/Toronto", "Australia/Melbourne"])
def test_offsets_that_change_with_daylight_saving_are_one_zone(zone):
    schema = trained_on([moment.isoformat() for moment in moments_of(2023, zone)])
    later = moments_of(2025, zone)
    expected = pytest.approx([moment.replace(tzinfo=dt.UTC).timestamp() / 86400 for moment in later], abs=1e-9)
    in_utc = [moment.astimezone(dt.UTC) for moment in later]
    for cells in (in_utc, [f"{moment:%Y-%m-%dT%H:%M:%SZ}" for moment in in_utc], [m.isoformat() for m in later]):
        assert as_read(schema, cells) == expected


def test_a_time_in_utc_has_no_local_hour_among_several_zones():
    schema = trained_on([m.isoformat() for zone in ("Europe/Paris", "Europe/Athens") for m in moments_of(2023, zone)])
    assert as_read(schema, ["1970-01-02T12:00:00+09:00"]) == [1.5]
    with pytest.raises(DataError, match="several zones"):
        as_read(schema, ["2024-01-02T12:00:00Z"])


@pytest.mark.parametrize("n_rows", [1, 100])
@pytest.mark.parametrize("cell", ["2024-W05", "2024W053", "12340101"])
def test_what_is_no_date_is_refused_however_few_the_rows(cell, n_rows):
    schema = trained_on([f"2024-01-{day:02}" for day in range(1, 31)])
    with pytest.raises(DataError, match="expected a date"):
        as_read(schema, [cell] * n_rows)
