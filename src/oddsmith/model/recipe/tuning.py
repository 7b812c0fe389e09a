"""Choose the penalties, the mix of n-grams and the pairs, by validation loss."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from oddsmith.core import progress
from oddsmith.features.encoder import Strengths
from oddsmith.features.table.pairs import Pair
from oddsmith.model.recipe.design import Design, Encoded
from oddsmith.model.recipe.pairing import choose_pairs, clearly_better
from oddsmith.model.recipe.penalties import first_strengths, groups_of
from oddsmith.model.recipe.validation import Trial, Validation, encode_folds
from oddsmith.optimize.solve import Fit
from oddsmith.tuning.search import search

# The factor between strengths tried, and the relative fall in loss that is worth another step.
STEP, LEAST_GAIN = 3.0, 3e-4
TEXT_STEP, TEXT_LEAST_GAIN = 6.0, 3e-3  # a temperature makes up for most of a wrong penalty


@dataclass
class Choice:
    trial: Trial
    mix: int = 0
    pairs: tuple[Pair, ...] = ()
    losses: list[float] = field(default_factory=list)  # of every trial, in order


def tune(design: Design, n_folds: int, *, with_pairs: bool) -> Choice:
    return _Tuner(design, n_folds).run(with_pairs)


class _Tuner:
    def __init__(self, design: Design, n_folds: int) -> None:
        self.design, self.n_folds = design, n_folds
        self.losses: list[float] = []

    def run(self, with_pairs: bool) -> Choice:
        encodings = encode_folds(self.design, self.n_folds, 0)
        with progress.stage("Tuning penalties"):
            groups = groups_of(encodings[0].features)
            best = self._search(encodings, groups, first_strengths(self.design.problem))
        choice = Choice(best, losses=self.losses)
        for mix in range(1, self.design.n_mixes):
            with progress.stage("Weighing phrases"):
                mixed = encode_folds(self.design, self.n_folds, mix)
                trial = self._search(mixed, [], choice.trial.strengths, choice.trial.fits)
            if trial.loss < choice.trial.loss:
                choice.trial, choice.mix, encodings = trial, mix, mixed
        if with_pairs:
            with progress.stage("Trying pairs"):
                self._try_pairs(choice, encodings)
        return choice

    def _try_pairs(self, choice: Choice, encodings: list[Encoded]) -> None:
        without = choice.trial
        by_fold, overall = choose_pairs(self.design, encodings, without.fits)
        if overall:
            encodings = encode_folds(self.design, self.n_folds, choice.mix, by_fold)
            trial = self._search(encodings, ["pair"], without.strengths, without.fits)
            if clearly_better(self.design.problem, trial.held_out, than=without.held_out):
                choice.trial, choice.pairs = trial, overall

    def _search(
        self, encodings: list[Encoded], groups: list[str], strengths: Strengths, starts: Sequence[Fit] = ()
    ) -> Trial:
        """The best trial that varying the strengths of these groups finds. Each begins from the best before it."""
        validation = Validation(self.design, encodings)
        best: Trial | None = None

        def loss_at(point: tuple[float, ...]) -> float:
            nonlocal best
            trial = validation.trial(
                {**strengths, **dict(zip(groups, point, strict=True))}, best.fits if best else starts
            )
            self.losses.append(trial.loss)
            if best is None or trial.loss < best.loss:
                best = trial
            return trial.loss

        steps = (TEXT_STEP, TEXT_LEAST_GAIN) if groups == ["text"] else (STEP, LEAST_GAIN)
        search(loss_at, tuple(strengths[group] for group in groups), *steps)
        assert best is not None
        return best
