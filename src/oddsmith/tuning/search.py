"""A coordinate search on a logarithmic grid, for penalties' strengths or for their inverse, C."""

from collections.abc import Callable
from typing import NamedTuple

GridPoint = tuple[float, ...]

_FARTHEST = 25  # steps from the start; reached only if the loss falls for ever, as on separable data
_GAINS_TO_REVISIT = 10  # a settled axis is walked again once the others have gained this many times `least_gain`


class Search(NamedTuple):
    best: GridPoint
    loss: float
    curve: list[tuple[GridPoint, float]]  # every point tried, in order


def search(
    loss_at: Callable[[GridPoint], float], start: GridPoint, factor: float = 3.0, least_gain: float = 1e-4
) -> Search:
    """Step each strength by `factor`, up or down, for as long as the loss falls by `least_gain` of itself.

    There is no range to leave. Each point tried is next to the best so far, which suits warm starts.
    """
    tried: dict[tuple[int, ...], float] = {}

    def strengths(steps: tuple[int, ...]) -> GridPoint:
        return tuple(first * factor**step for first, step in zip(start, steps, strict=True))

    def loss(steps: tuple[int, ...]) -> float:
        if steps not in tried:
            tried[steps] = loss_at(strengths(steps))
        return tried[steps]

    def beside(steps: tuple[int, ...], axis: int, way: int) -> tuple[int, ...]:
        return (*steps[:axis], min(max(steps[axis] + way, -_FARTHEST), _FARTHEST), *steps[axis + 1 :])

    def walk(steps: tuple[int, ...], axis: int) -> tuple[int, ...]:
        """Where a step up costs next to nothing, a step down cannot gain enough to be worth trying."""
        way = 1 if loss(steps) * (1 + least_gain / factor) >= loss(beside(steps, axis, 1)) else -1
        while loss(steps) * (1 - least_gain) > loss(further := beside(steps, axis, way)):
            steps = further
        return steps

    best, unsettled = (0,) * len(start), list(range(len(start)))
    settled_at: dict[int, float] = {}  # the loss when each axis was last walked
    while unsettled:
        for axis in unsettled:
            best = walk(best, axis)
            settled_at[axis] = loss(best)
        unsettled = [
            axis for axis, then in settled_at.items() if then * (1 - _GAINS_TO_REVISIT * least_gain) > loss(best)
        ]
    return Search(strengths(best), loss(best), [(strengths(steps), value) for steps, value in tried.items()])
