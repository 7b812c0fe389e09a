"""Read Parquet files."""

import io
from collections.abc import Iterator

import polars as pl

from oddsmith.data.formats.frames import explaining_damage, tidy_frame
from oddsmith.data.formats.request import RoundRobin
from oddsmith.data.formats.streams import Stream
from oddsmith.data.table import Table, numbered_rows


def read_parquet(stream: Stream, size: int, turns: RoundRobin) -> Iterator[Table]:
    source = stream.path.absolute() if stream.path.is_file() and not stream.zipped else io.BytesIO(stream.read())
    with explaining_damage(stream.name, "Parquet"):
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        stored_index = [name for name in scan.collect_schema() if name.startswith("__index_level_")]  # from pandas
        scan, first = scan.drop(stored_index), 1
        rows = max(size // (8 * len(scan.collect_schema()) + 256), size >> 10, 1)
        for frame in scan.collect_batches(chunk_size=rows):
            if turns.mine():
                yield tidy_frame(frame, numbered_rows(stream.name, frame.height, first))
            first += frame.height
        if first - 1 != scan.select(pl.len()).collect().item():
            raise pl.exceptions.ComputeError("it has fewer rows than it says")
