"""The sizes beyond which a fit is refused at once, before it can exhaust the machine."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

MAX_ROW_COUNT = 50_000_000
MAX_COLUMN_COUNT = 1_000_000
MAX_CLASS_COUNT = 200
MAX_LEVEL_COUNTS = {"ordinal": 1_000, "factor": 2_000, "group": 1_000_000}

_LEVEL_ADVICE = {
    "ordinal": "Treat it as a plain number, or merge levels.",
    "factor": "Name it in `group_features`, convert it to numbers, or drop it.",
    "group": "Merge groups.",
}
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def check_count(description: str, count: int, maximum: int, advice: str) -> None:
    if count > maximum:
        raise ValueError(f"{description} {count:,}, but the limit is {maximum:,}. {advice}")


def check_level_count(name: str, role: str, count: int) -> None:
    description = f"The number of levels of {role} column {name!r} is"
    check_count(description, count, MAX_LEVEL_COUNTS[role], _LEVEL_ADVICE[role])


def get_available_memory() -> float:
    """Bytes that this process can still allocate, within RAM, cgroup limits and `ulimit -v`."""
    process = psutil.Process()
    usage = process.memory_info()
    available = min([psutil.virtual_memory().total, *_read_cgroup_limits()]) - usage.rss
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        return min(available, limit - usage.vms)
    return available


def check_memory(float_count: float, advice: str) -> None:
    """Refuse a fit that would hold `float_count` float64 values at once."""
    required = 8 * float_count
    if required > 2**26 and required > (available := get_available_memory()):
        raise ValueError(
            f"This fit would need about {required / 1e9:,.1f} GB of memory, and "
            f"{max(available, 0) / 1e9:,.1f} GB is available. {advice}"
        )


def _read_cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's cgroup and of its ancestors, which all apply."""
    for line in _read_optional_file(_CGROUP_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroup v2
            root, file_name = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            root, file_name = _CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        cgroup = PurePosixPath(path.lstrip("/"))
        for directory in cgroup, *cgroup.parents:
            if (text := _read_optional_file(root / directory / file_name)).isdigit():
                yield int(text)


def _read_optional_file(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
