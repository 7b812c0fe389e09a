"""All the encoders of a model, side by side."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Effect, Effects, Encoder, InputRows, Joint
from oddsmith.features.formulas import Formula
from oddsmith.support.types import CSR, Array

if TYPE_CHECKING:
    from oddsmith.core.matrix.matrix import Matrix

MOSTLY_ZEROS = 0.1  # the share of non-zeros below which terms are written out as CSR


class PenaltyShapes(NamedTuple):
    """Every encoder's `groups`, `relative_penalties` and `extra_variances`, end to end."""

    groups: list[str]
    lengths: list[int]
    relative: Array
    extra: Array


@dataclass(frozen=True)
class Features:
    """A model's encoders. Building their matrix imports Numba and SciPy, but scoring a table imports neither."""

    encoders: tuple[Encoder, ...]

    @cached_property
    def n_terms(self) -> int:
        return sum(encoder.n_terms for encoder in self.encoders)

    def parts(self) -> list[tuple[Encoder, slice]]:
        """Each encoder, and where its terms lie."""
        edges = accumulate((encoder.n_terms for encoder in self.encoders), initial=0)
        return [(encoder, slice(*span)) for encoder, span in zip(self.encoders, pairwise(edges), strict=True)]

    def names(self) -> list[str]:
        return [name for encoder in self.encoders for name in encoder.names()]

    def own_units(self) -> tuple[Array, Array]:
        """The shift and scale of each term: it is (the column's value − shift) / scale."""
        shifts, scales = zip(*(encoder.own_units() for encoder in self.encoders), strict=True)
        return np.concatenate(shifts), np.concatenate(scales)

    @cached_property
    def penalty_shapes(self) -> PenaltyShapes:
        runs = [run for encoder in self.encoders for run in encoder.groups()]
        relative, extra = np.empty((2, self.n_terms))
        for encoder, span in self.parts():
            relative[span], extra[span] = encoder.relative_penalties(), encoder.extra_variances()
        return PenaltyShapes([group for group, _ in runs], [length for _, length in runs], relative, extra)

    @cached_property
    def _own_effects(self) -> Effects:
        found = (encoder.effect(np.arange(span.start, span.stop)) for encoder, span in self.parts())
        return {effect.source: effect for effect in found if effect}

    def effects(self) -> list[Effect]:
        """Each number's and category's whole effect, with a sparse design: its own terms, and its part of others'."""
        parts = {source: [(effect.terms, effect.design)] for source, effect in self._own_effects.items()}
        for encoder, span in self.parts():
            for source, terms, design in encoder.additions(self._own_effects):
                parts[source].append((span.start + terms, design))
        return [
            effect._replace(
                terms=np.concatenate([terms for terms, _ in parts[source]]),
                design=_side_by_side([design for _, design in parts[source]]),
            )
            for source, effect in self._own_effects.items()
        ]

    def joints(self) -> list[Joint]:
        """Each pair's terms, by their places in the model."""
        return [
            joint._replace(terms=span.start + joint.terms)
            for encoder, span in self.parts()
            for joint in encoder.joints(self._own_effects)
        ]

    def column_shares(self, rows: InputRows, weights: Array, leave_out: Container[str] = ()) -> dict[str, Array]:
        """(rows, outputs) for each column. With the intercept, they sum to the scores."""
        shares: dict[str, Array] = {}
        for encoder, span in self.parts():
            if encoder.name not in leave_out:
                for column, part in encoder.shares(rows, weights[span], self._own_effects).items():
                    shares[column] = shares.get(column, 0.0) + part
        return shares

    def formula(self, weights: Array) -> Formula:
        """The terms' sum, with these (terms, outputs) weights."""
        return Formula.sum(
            Formula.weighted(encoder.formulas(), encoder.stored_weights(weights[span]))
            for encoder, span in self.parts()
        )

    def number_formulas(self) -> dict[int, Formula]:
        """The formula of each term that describes a number, by the term's place."""
        return {
            span.start + term: Formula.weighted(encoder.formulas(), weights)
            for encoder, span in self.parts()
            if encoder.is_numeric
            for term, weights in enumerate(encoder.stored_weights(np.eye(encoder.n_terms)).T)
        }

    def matrix(self, rows: InputRows, notes: Notes) -> "Matrix":
        from oddsmith.core.matrix.matrix import Matrix
        from oddsmith.features.assembly import basis_of, encode_blocks

        return Matrix(list(encode_blocks(self.encoders, rows, notes)), basis_of(self.encoders))

    def explicit(self, rows: InputRows, notes: Notes) -> Array | CSR:
        """The terms written out, for learners that take no `Matrix`."""
        terms = self.matrix(rows, notes).explicit()
        if isinstance(terms, np.ndarray) or terms.nnz < MOSTLY_ZEROS * rows.shape[0] * self.n_terms:
            return terms
        return terms.toarray()


def _side_by_side(blocks: list[Array | CSR]) -> CSR:
    from scipy import sparse

    if all(isinstance(block, np.ndarray) for block in blocks):
        return sparse.csr_array(np.hstack(blocks))
    return sparse.hstack([sparse.csr_array(block) for block in blocks], "csr")
