"""The costs of mistakes, as users give them. The command line reads this, so it imports nothing heavy."""

from collections.abc import Iterable, Mapping
from typing import Any


def one_or_more(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def cost_rules(given: Any) -> tuple[str, ...]:
    """One rule, several, or a mapping from (true, predicted) to the cost, as the command line would give them."""
    if isinstance(given, Mapping):
        return tuple(f"{':'.join(map(str, one_or_more(pair)))}={price}" for pair, price in given.items())
    return tuple(map(str, one_or_more(given)))
