"""Our worker threads, and the thread count of BLAS."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import joblib
import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, which threadpoolctl must find.
from threadpoolctl import ThreadpoolController

_thread_state = threading.local()
_get_core_count = cache(joblib.cpu_count)


def get_thread_count() -> int:
    """The number of cores to use. joblib and Dask limit their workers with OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    core_count = _get_core_count()
    return min(core_count, int(limit)) if limit.isdigit() and int(limit) else core_count


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` on every core. An error or Ctrl-C cancels the items that have not started."""
    items = list(items)
    thread_count = get_thread_count()
    if min(thread_count, len(items)) <= 1:
        return list(map(function, items))
    # New threads start on a single core, which slows a short fit, so each caller keeps its pool.
    pools = vars(_thread_state)
    key = f"{os.getpid()} {thread_count}"  # threads do not survive a fork
    if key not in pools:
        pools[key] = ThreadPoolExecutor(thread_count, initializer=_limit_thread_local_blas)
    return list(pools[key].map(function, items))


type _ThreadCounts = list[tuple[Any, int]]


@cache
def _find_blas_libraries(is_thread_local: bool) -> list[Any]:
    """The libraries whose thread count is set per thread, or else those with one per process."""
    return [
        library
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if is_thread_local
        == (library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp")
    ]


def _set_thread_counts(thread_counts: _ThreadCounts) -> None:
    for library, thread_count in thread_counts:
        # For OpenBLAS, threadpoolctl ignores every thread but the first one that set a limit.
        # Take that ownership from any other thread, and do not keep it.
        release_ownership = getattr(library, "clear_controlling_thread", lambda force: None)
        release_ownership(force=True)
        library.set_num_threads(thread_count)
        release_ownership(force=True)


def _limit_libraries(libraries: list[Any]) -> _ThreadCounts:
    """Set one thread for each library, and return the previous counts of those that changed."""
    previous = [(library, count) for library in libraries if (count := library.num_threads) != 1]
    _set_thread_counts([(library, 1) for library, _ in previous])
    return previous


def _limit_thread_local_blas() -> _ThreadCounts:
    return _limit_libraries(_find_blas_libraries(is_thread_local=True))


class _SingleThreadedBlas:
    """BLAS's thread count changes the last bits of its results, and therefore the draws.

    A process-wide limit is held until the last concurrent caller exits, in whichever thread.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._caller_count = 0
        self._process_counts: _ThreadCounts = []
        self._local = threading.local()

    def __enter__(self) -> None:
        with self._lock:
            if not self._caller_count:
                self._process_counts = _limit_libraries(_find_blas_libraries(is_thread_local=False))
            self._caller_count += 1
        vars(self._local).setdefault("stack", []).append(_limit_thread_local_blas())

    def __exit__(self, *exception: object) -> None:
        _set_thread_counts(self._local.stack.pop())
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                _set_thread_counts(self._process_counts)


single_threaded_blas = _SingleThreadedBlas()
