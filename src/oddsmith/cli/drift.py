"""How the result of `drift` reads."""

from oddsmith.analysis.drift import Drift
from oddsmith.cli.screen import Screen


def show_drift(screen: Screen, drift: Drift) -> None:
    if screen.as_json:
        screen.json(drift.to_dict())
    else:
        screen.show(drift.sections())
