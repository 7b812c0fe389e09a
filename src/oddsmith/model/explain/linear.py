"""Explain a linear model: its effects and weights, and the reasons that sum to each row's score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.decisions import decide
from oddsmith.analysis.explanation import EffectCurve, Explanation, PairEffect, describe_score
from oddsmith.analysis.uncertainty.estimates import METHODS, Term
from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema
from oddsmith.features.encoder import Encoder
from oddsmith.model.explain.explainer import Explainer, Pieces, ranked, ranking, sample_of
from oddsmith.model.explain.reasons import UNUSED, ReasonBatch
from oddsmith.model.explain.weights import Weights
from oddsmith.model.summary import Findings
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.predictors.linear import LinearPredictor

_MOST_ROWS, _FEWEST_ROWS = 4000, 500  # to rank columns on; texts, and very wide rows, get the fewest
_MOST_PARTS = 2**23  # of those rows' scores, by column
_MOST_TERMS = 10  # of a text or a matrix row, named one by one
_GRID_POINTS = 24  # along each side of a pair
_BY_PART = "the standard deviation of their part of the score"
_ROUGH_BANDS = "95% bands from the Laplace approximation, with any rare words, levels and pairs taken as independent."


class _Slots(NamedTuple):
    """Some of each row's reasons. All three are (rows, slots)."""

    terms: Array
    contributions: Array
    strengths: Array  # what the reasons are sorted by


@dataclass(frozen=True)
class LinearExplainer(Explainer):
    predictor: "LinearPredictor"
    explains_rows = True

    def _study(self, rows: Any, weights: Array) -> Findings:
        features, texts = self.predictor.features, self.schema.names("text")
        room = 0 if texts else _MOST_PARTS // (len(features.encoders) * self.predictor.n_outputs)
        chosen = np.sort(sample_of(len(weights), int(np.clip(room, _FEWEST_ROWS, _MOST_ROWS))))
        rows, shares = rows[chosen], weights[chosen] / weights[chosen].sum()
        if self.schema.indices is not None:
            values: Any = features.encoders[0].encode(rows, Notes())
            variances = np.maximum((values * values).T @ shares - (values.T @ shares) ** 2, 0.0)
            sizes = np.sqrt(variances * np.square(self.predictor.weights).mean(axis=1))
            return replace(self.findings, importances=ranked(self.schema.indices, sizes))
        parts = features.column_shares(rows, self.predictor.weights)
        means = {column: shares @ part for column, part in parts.items()}
        sizes = np.sqrt([(shares @ np.square(part - means[column])).mean() for column, part in parts.items()])
        centres = {column: tuple(mean.tolist()) for column, mean in means.items() if column not in texts}
        return replace(self.findings, importances=ranked(list(parts), sizes), means=centres)

    def whole(self) -> Explanation:
        predictor, findings, classes = self.predictor, self.findings, self.schema.label.classes
        weights, estimates = Weights(predictor, self.schema), findings.estimates
        intervals: str | None
        terms, strongest = tuple(estimates or weights.terms()), weights.strongest()
        if estimates:
            against, intervals = estimates.against, METHODS[estimates.method]
        else:
            against = classes[0] if len(classes) > predictor.n_outputs else None
            intervals = None if findings.effect_errors is None else _ROUGH_BANDS
        return Explanation(
            outputs=self.outputs,
            columns=ranking(findings.importances),
            ranked_by=_BY_PART,
            link=self.link,
            method=estimates.method if estimates else "student",
            units={own.name: unit for own in self.schema.columns if (unit := own.unit)},
            terms=terms,
            against=against,
            strongest=tuple(term for term in terms if term.term in strongest),
            effects=(curves := _effect_curves(predictor, findings)),
            pairs=_pair_effects(predictor, curves),
            phrases=tuple(weights.phrases),
            baselines={name: level for encoder in predictor.features.encoders for name, level in encoder.baselines()},
            intervals=intervals,
            statistics=estimates.fit if estimates else {},
            notes=(
                *(estimates.notes if estimates else ()),
                *(_caveats(self.schema, estimates.method if estimates else "") if intervals else ()),
            ),
        )

    def terms(self) -> tuple[Term, ...]:
        return tuple(self.findings.estimates or Weights(self.predictor, self.schema).terms())

    def rows(self, heads: pl.DataFrame, rows: Any, scores: Array, costs: Array | None) -> ReasonBatch:
        """A table's column is measured against its mean part in training, which goes into the base."""
        predictor, n_rows = self.predictor, len(scores)
        if predictor.n_outputs > 1:
            subject, outputs = "score for the predicted class", decide(scores, costs)
        else:
            subject, outputs = f"score, {describe_score(self.outputs, self.link)}", np.zeros(n_rows, np.intp)
        exposed = " for one unit of exposure" * bool(self.schema.exposure)
        picked = predictor.n_outputs * np.arange(n_rows) + outputs  # of a flattened (rows, outputs)
        itemised = [(encoder, span) for encoder, span in predictor.features.parts() if encoder.is_itemised]
        shares = predictor.features.column_shares(rows, predictor.weights, {encoder.name for encoder, _ in itemised})

        texts = self.schema.names("text")  # a text's phrases are itemised, so its share is that of its meaning
        names, base = [f"{name}: (meaning)" if name in texts else name for name in shares], predictor.intercept.copy()
        parts = np.empty((n_rows, len(shares)))
        for at, (name, share) in enumerate(shares.items()):
            mean = np.array(self.findings.means.get(name, 0.0))
            parts[:, at] = (share - mean).take(picked)
            base += mean
        slots = [_Slots(np.broadcast_to(np.arange(len(shares), dtype=np.int32), parts.shape), parts, np.abs(parts))]
        slots += [_strongest_terms(own, rows, predictor.weights[span], outputs, names) for own, span in itemised]
        terms, contributions, strengths = map(np.hstack, zip(*slots, strict=True))

        order = np.argsort(-strengths, axis=1, kind="stable") + terms.shape[1] * np.arange(n_rows)[:, None]
        fields = {
            "output": pl.Series(self.outputs).gather(outputs),
            "score": scores.take(picked),
            "base": base[outputs],
        }
        return ReasonBatch(
            ("Reasons", f"which, with the base, sum to each row's {subject}{exposed}"),
            heads.hstack(pl.DataFrame(fields)),
            names,
            [self.shown(rows[name]) for name in shares if name not in texts],  # the texts come last
            terms.take(order),
            contributions.take(order),
        )

    def pushes(self, row: pl.DataFrame, towards: Array) -> tuple[dict[str, float], dict[str, Pieces]]:
        features, weights, means = self.predictor.features, self.predictor.weights, self.findings.means
        shares = features.column_shares(row, weights)
        sizes = {name: float((share[0] - means.get(name, 0.0)) @ towards) for name, share in shares.items()}
        texts = [(encoder, span) for encoder, span in features.parts() if encoder.name in self.schema.names("text")]
        pieces = {own.name: own.pieces(row[own.name][0], weights[span] @ towards) for own, span in texts}
        return sizes, {name: found for name, found in pieces.items() if found is not None}


def _effect_curves(predictor: "LinearPredictor", findings: Findings) -> tuple[EffectCurve, ...]:
    """Each column's effect on the scores, against the average training row. The strongest come first."""
    ranks = {column: rank for rank, column in enumerate(findings.importances)}
    curves, start = [], 0
    for effect in predictor.features.effects():
        source, points, counts, terms, design = effect
        kind = source.aspect or ("category" if isinstance(points, tuple) else "number")
        errors = None if findings.effect_errors is None else findings.effect_errors[start : start + len(points)]
        curve = EffectCurve(
            source.name,
            "date" if kind == "day" else kind,
            points,
            counts,
            effect.centred(design @ predictor.weights[terms]),
            errors,
        )
        curves.append((ranks.get(source.column, len(ranks)), curve))
        start += len(points)
    return tuple(curve for _, curve in sorted(curves, key=lambda pair: pair[0]))


def _pair_effects(predictor: "LinearPredictor", curves: tuple[EffectCurve, ...]) -> tuple[PairEffect, ...]:
    """The strongest come first. A pair that is both named and found has terms in two encoders."""
    by_pair: dict[tuple[str, ...], list[tuple[Array, ...]]] = {}
    for first, second, terms, *parts in predictor.features.joints():
        names = first.name, second.name
        if names[::-1] in by_pair:
            names, parts = names[::-1], parts[::-1]
        by_pair.setdefault(names, []).append((terms, *parts))
    by_name, pairs = {curve.column: curve for curve in curves}, []
    for both, runs in by_pair.items():
        terms, *parts = map(np.hstack, zip(*runs, strict=True))
        pairs.append(_pair_effect([by_name[name] for name in both], parts, predictor.weights[terms]))
    return tuple(sorted((pair for pair in pairs if pair.importance), key=lambda pair: -pair.importance))


def _pair_effect(curves: list[EffectCurve], parts: list[Array], weights: Array) -> PairEffect:
    """Each term is the product of its two `parts`. With both centred, nothing is left that one column does alone."""
    covariances, axes, grids = np.ones((len(weights),) * 2), [], []
    for curve, part in zip(curves, parts, strict=True):
        shares = curve.counts / curve.counts.sum()
        centred = part - shares @ part
        covariances *= (centred.T * shares) @ centred
        shown = np.arange(len(shares)) if len(shares) <= _GRID_POINTS else curve.typical(_GRID_POINTS)
        axes.append(curve.at(shown))
        grids.append(centred[shown])
    importance = float(np.sqrt(max(np.vdot(weights, covariances @ weights), 0.0) / weights.shape[1]))
    return PairEffect(axes[0], axes[1], (grids[0][:, None] * grids[1]) @ weights, importance)


def _caveats(schema: Schema, method: str) -> Iterator[str]:
    if schema.weight and method not in ("robust", "cluster"):
        yield f"Intervals take {schema.weight.name!r} as a count of identical rows, and do not suit sampling weights."
    if schema.group and method not in ("cluster", "laplace-cluster"):
        yield f"Intervals take rows as independent, and are too narrow if those of one {schema.group.name!r} are alike."


def _strongest_terms(encoder: Encoder, rows: Any, weights: Array, outputs: Array, names: list[str]) -> _Slots:
    """Each row's strongest phrases, or a matrix's strongest values, then the sum of the others. Extends `names`."""
    from scipy.sparse import csr_array

    n_rows = len(outputs)
    entries = csr_array(encoder.encode(rows, Notes()))
    lengths = np.diff(entries.indptr)
    owners = np.repeat(np.arange(n_rows), lengths)
    parts = entries.data * weights.take(entries.indices * np.intp(weights.shape[1]) + np.repeat(outputs, lengths))
    found = np.flatnonzero((parts != 0) & encoder.nameable().take(entries.indices))
    # The bits of a positive float rise with it, so one sort of integers ranks the entries within every row.
    found = found[np.argsort((owners[found] << 32) - np.abs(parts[found]).astype(np.float32).view(np.int32))]
    ranks = np.arange(len(found)) - np.searchsorted(owners[found], np.arange(n_rows))[owners[found]]
    found, ranks = found[ranks < _MOST_TERMS], ranks[ranks < _MOST_TERMS]
    distinct, numbers = np.unique(entries.indices[found], return_inverse=True)

    terms = np.full((n_rows, _MOST_TERMS + 1), UNUSED, np.int32)
    contributions = np.zeros(terms.shape)
    terms[owners[found], ranks] = len(names) + numbers
    contributions[owners[found], ranks] = parts[found]
    names += encoder.names_of(distinct)

    has_more = lengths > np.count_nonzero(terms != UNUSED, axis=1)
    rest = (entries @ weights)[np.arange(n_rows), outputs] - contributions.sum(axis=1)  # rounded as the scores are
    terms[has_more, -1], contributions[has_more, -1] = len(names), rest[has_more]
    names.append(f"{encoder.name}: (others)")

    strengths = np.abs(contributions)
    strengths[:, -1] = -1.0  # the others come after all that are named
    strengths[terms == UNUSED] = -np.inf
    return _Slots(terms, contributions, strengths)
