"""The progress bar of a fit."""

import multiprocessing
import sys
import threading
import time
from typing import Any

from tqdm.auto import tqdm

DISPLAY_DELAY_SECONDS = 3.0


class Progress:
    """Counts iterations over all chains. "auto" displays it only when interactive."""

    def __init__(self, setting: bool | str) -> None:
        self._enabled = _is_interactive() if setting == "auto" else bool(setting)
        self._display_time = time.monotonic() + (DISPLAY_DELAY_SECONDS if setting == "auto" else 0)
        self._lock = threading.Lock()
        self._bar: Any = None
        self._label, self._completed, self._total, self._divergences = "", 0, 0, 0

    def start_stage(self, label: str, remaining: int) -> None:
        """Set the label, and the number of iterations expected until the end of the fit."""
        self._label, self._total, self._divergences = label, self._completed + remaining, 0

    def update(self, iterations: int, divergences: int) -> None:
        with self._lock:
            self._completed += iterations
            self._divergences += divergences
            if not self._enabled or time.monotonic() < self._display_time:
                return
            if self._bar is None:
                self._bar = tqdm(desc=self._label, total=self._total, initial=self._completed)
            self._bar.total = self._total
            self._bar.set_description(self._label, refresh=False)
            self._bar.set_postfix(divergences=self._divergences, refresh=False)
            self._bar.update(self._completed - self._bar.n)

    def close(self) -> None:
        with self._lock:
            self._enabled = False
            if self._bar is not None:
                self._bar.close()


def _is_interactive() -> bool:
    is_worker = (
        multiprocessing.parent_process() is not None
        or multiprocessing.current_process().name != "MainProcess"
        or threading.current_thread() is not threading.main_thread()
    )
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return not is_worker and (in_notebook or (sys.stderr is not None and sys.stderr.isatty()))
