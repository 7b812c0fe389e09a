"""Checkpoints on disk."""

import hashlib
import os
import pickle
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from oddsmith import __version__
from oddsmith.data.files import written_aside
from oddsmith.learners.pickles import FORMAT
from oddsmith.optimize.driver import observed_by
from oddsmith.support.errors import OddsmithError
from oddsmith.training.population import Checkpoint

INTERVAL = 5.0  # seconds
_LONGEST_KEPT = 7 * 24 * 3600


class StoredCheckpoint(Checkpoint):
    """It is named by a hash of `identity`, so that other data or other options never find it."""

    def __init__(self, *identity: Any) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
        self._folder = Path(cache, "oddsmith", "checkpoints")
        key = repr((__version__, FORMAT, identity))
        self._path = self._folder / hashlib.sha256(key.encode()).hexdigest()[:32]
        self._due = time.monotonic() + INTERVAL
        self.resumed, self.failure = False, ""

    def load(self) -> Any:
        """The state that was last saved, or None. Loading a pickle runs code, so only the user's own file will do."""
        with suppress(OSError, EOFError, pickle.UnpicklingError), self._path.open("rb") as file:
            if not hasattr(os, "getuid") or os.fstat(file.fileno()).st_uid == os.getuid():
                state, self.resumed = pickle.load(file), True
                return state
        return None

    def save(self, state: Any) -> None:
        """Does nothing if the last was recent. A fit is not given up for want of a checkpoint."""
        if time.monotonic() < self._due:
            return
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with written_aside(self._path) as aside, aside.open("wb") as file:
                pickle.dump(state, file)
        except (OSError, OddsmithError) as error:
            self.failure = str(error)
        self._due = time.monotonic() + INTERVAL

    def saving(self, pick: Callable[[Any], Any]) -> AbstractContextManager[None]:
        return observed_by(lambda state: self.save(pick(state)))

    def discard(self) -> None:
        """Delete this checkpoint, and any others that are a week old."""
        with suppress(OSError):
            self._path.unlink(missing_ok=True)  # first, since another run may delete a file while the loop looks at it
            for path in self._folder.iterdir():
                if path.stat().st_mtime < time.time() - _LONGEST_KEPT:
                    path.unlink()
