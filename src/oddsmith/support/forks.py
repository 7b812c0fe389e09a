"""Polars' threads do not survive a fork. If the parent had started them, a child's next query waits for ever."""

import os
import threading

from oddsmith.support.errors import OddsmithError

_PATIENCE_SECONDS = 10
_trusted_process = os.getpid()


def require_live_polars() -> None:
    """Raise an error in a forked child whose Polars would hang. It cannot be asked, so a small query is tried."""
    global _trusted_process
    if os.getpid() == _trusted_process:
        return
    import polars as pl

    trial = threading.Thread(target=pl.Series([2, 1]).arg_sort, daemon=True)
    trial.start()
    trial.join(_PATIENCE_SECONDS)
    if trial.is_alive():
        raise OddsmithError(
            "This process was forked from one that had used Polars, which cannot work after that. "
            "Start workers with joblib, or with multiprocessing.get_context('spawn')."
        )
    _trusted_process = os.getpid()
