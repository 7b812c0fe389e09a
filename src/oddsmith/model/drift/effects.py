"""How far a column's drift moves the predictions: some rows are scored again, with that column put back as it was."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.notes import Notes
from oddsmith.model.drift.measures import predictions
from oddsmith.model.drift.naming import OTHERS
from oddsmith.model.profiles import Profile
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.model import Model

_MOST_RESTORED = 50  # columns
_FEWEST_ROWS = 50  # for each of them
_ONE_VALUE = 0.15  # a tenth of the rows lie between two deciles, unless one value is that common


class Moved(NamedTuple):
    """A profile that has drifted, with the shares of its bins."""

    profile: Profile
    before: Array
    after: Array

    @property
    def share(self) -> float:
        """Of the rows, the fewest that must have changed."""
        return float(np.abs(self.after - self.before).sum() / 2)


def effects_of(model: "Model", moved: list[Moved], frame: pl.DataFrame, scores: Array, budget: int) -> dict[str, float]:
    """For each column, the mean change in a prediction: in a regression's estimate, or the probability that moves most.

    The rows are in a random order, and about `budget` are scored in all. No text, rare level or matrix is kept from
    training to put back, so their changed rows are taken to move as far as a shuffled value moved one in training.
    """
    random, importances = np.random.default_rng(0), model.summary.findings.importances
    changed = {
        own.profile.name: _shaken(scores, own.share, importances[own.profile.name], random)
        for own in moved
        if own.profile.name in importances
    }
    restorable = [own for own in moved if frame.width and own.profile.kind in ("number", "date", "category")]
    restorable.sort(key=lambda own: -own.share * importances.get(own.profile.name, 0.0))
    if restorable := restorable[:_MOST_RESTORED]:
        rows = frame.head(max(budget // len(restorable), _FEWEST_ROWS))
        copies = [_with_column(rows, _restored(own, rows[own.profile.name], random)) for own in restorable]
        restored = pl.concat(copies, rechunk=True)
        rescored = model.predictor.scores(restored, Notes()).reshape(len(copies), len(rows), -1)
        if exposure := model.schema.exposure:
            new, old = (own[exposure.name].log().to_numpy().reshape(-1, len(rows), 1) for own in (restored, rows))
            rescored += new - old
        changed |= {own.profile.name: found for own, found in zip(restorable, rescored, strict=True)}
    label, response = model.schema.label, model.response
    now = predictions(scores, label, response)
    return {
        name: float(np.abs(predictions(own, label, response) - now[: len(own)]).max(axis=1).mean())
        for name, own in changed.items()
    }


def _with_column(rows: pl.DataFrame, column: pl.Series) -> pl.DataFrame:
    return rows.clone().replace_column(rows.get_column_index(column.name), column)


def _shaken(scores: Array, share: float, importance: float, random: np.random.Generator) -> Array:
    return scores + random.normal(0, math.sqrt(2) * importance, scores.shape) * (
        random.random((len(scores), 1)) < share
    )


def _restored(moved: Moved, column: pl.Series, random: np.random.Generator) -> pl.Series:
    """The column with training's histogram. Numbers keep their order, and as few levels and gaps change as can be."""
    profile, before, after = moved
    bins = profile.bins_of(column)
    if profile.has_levels:
        targets = _fewest_moves(bins, before, after, random)
        usual: Any = pl.Series([*profile.levels, OTHERS])
    else:
        gap = len(before) - 1
        then, now = (np.array([own[:gap].sum(), own[gap]]) for own in (before, after))
        are_gaps = _fewest_moves((bins == gap).astype(np.intp), then, now, random)
        ranks, present = random.random(len(bins)), bins < gap
        ranks[present] = (np.cumsum(after)[bins] - ranks * after[bins])[present] / (after[:gap].sum() or 1.0)
        targets = np.cumsum(before[:gap]).searchsorted(ranks * before[:gap].sum()).clip(max=gap - 1)
        targets[are_gaps > 0], usual = gap, pl.Series(_usual_values(profile, before))
    return column.zip_with(pl.Series(targets == bins), usual.gather(targets))


def _fewest_moves(bins: Array, before: Array, after: Array, random: np.random.Generator) -> Array:
    """Each row's bin once those that have gained have given their excess to those that have lost."""
    lost = np.cumsum((before - after).clip(0))
    stays = random.random(len(bins)) * after[bins] <= before[bins]
    return np.where(stays, bins, lost.searchsorted(random.random(len(bins)) * lost[-1]))


def _usual_values(profile: Profile, shares: Array) -> Array:
    """For each bin, its middle, or the one value that fills it. A long tail is taken near its inner end."""
    if not (edges := profile.edges).size:
        return np.full(2, np.nan)
    widths = np.diff(edges, prepend=edges[0], append=edges[-1])
    near = np.minimum(widths, 2 * np.maximum(np.roll(widths, 1), np.roll(widths, -1)))
    lows, highs = np.r_[edges[0], edges], np.r_[edges, edges[-1]]
    middles = np.where(np.cumsum(shares[:-1]) < 0.5 * shares[:-1].sum(), highs - near / 2, lows + near / 2)
    return np.append(np.where(shares[:-1] > _ONE_VALUE * shares[:-1].sum(), lows, middles), np.nan)
