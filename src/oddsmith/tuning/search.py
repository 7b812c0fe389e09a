"""The search for penalty strengths."""

from collections.abc import Callable
from typing import NamedTuple

Strengths = tuple[float, ...]

_FARTHEST = 25  # steps from the start; reached only if the loss falls for ever, as on separable data


class Search(NamedTuple):
    best: Strengths
    loss: float
    curve: list[tuple[Strengths, float]]  # every point tried, in order


def search(
    loss_at: Callable[[Strengths], float], start: Strengths, factor: float = 3.0, least_gain: float = 1e-4
) -> Search:
    """Step each strength by `factor`, up or down, for as long as the loss falls by `least_gain` of itself.

    There is no range to leave. Each point tried is next to the best so far, which suits warm starts.
    """
    tried: dict[tuple[int, ...], float] = {}

    def strengths(steps: tuple[int, ...]) -> Strengths:
        return tuple(first * factor**step for first, step in zip(start, steps, strict=True))

    def loss(steps: tuple[int, ...]) -> float:
        if steps not in tried:
            tried[steps] = loss_at(strengths(steps))
        return tried[steps]

    def walk(steps: tuple[int, ...], axis: int, way: int) -> tuple[int, ...]:
        while abs(steps[axis] + way) <= _FARTHEST:
            further = (*steps[:axis], steps[axis] + way, *steps[axis + 1 :])
            if not loss(steps) * (1 - least_gain) > loss(further):
                break
            steps = further
        return steps

    best, settled, axis = (0,) * len(start), 0, 0
    while settled < len(start):
        moved = walk(best, axis, 1)
        if moved == best:
            moved = walk(best, axis, -1)
        settled = settled + 1 if moved == best else 1
        best, axis = moved, (axis + 1) % len(start)
    return Search(strengths(best), loss(best), [(strengths(steps), value) for steps, value in tried.items()])
