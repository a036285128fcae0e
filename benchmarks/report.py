"""Timing, subprocesses, the command line, and writing result tables to docs/benchmarks.md."""

import argparse
import multiprocessing
import os
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np

PAGE_PATH = Path(__file__).parents[1] / "docs" / "benchmarks.md"
MAXRSS_PER_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def time_call(function, *arguments, **options):
    """Return (elapsed seconds, result)."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def measure_median_seconds(function, repeat_count=3):
    """Return the median duration of `repeat_count` calls, after one warm-up call."""
    function()
    return float(np.median([time_call(function)[0] for _ in range(repeat_count)]))


def get_peak_megabytes():
    """Return the peak resident memory of this process or of its largest child."""
    scopes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak = max(resource.getrusage(scope).ru_maxrss for scope in scopes)
    return peak / MAXRSS_PER_MEGABYTE


def disable_disk_cache():
    """Make first fits compile, whatever ran before. Call it before a timed process imports JAX."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"


def run_in_subprocess(function, *arguments, timeout=None):
    """Return the function's result, or None after `timeout` seconds."""
    context = multiprocessing.get_context("forkserver")
    with context.Pool(1, warnings.simplefilter, ["ignore"]) as pool:
        try:
            return pool.apply_async(function, arguments).get(timeout)
        except multiprocessing.TimeoutError:
            return None


def parse_arguments(parser, entries):
    """Add the common arguments to `parser`, and return (arguments, selected entries).

    An entry is selected if its name contains one of the words given. The default is all entries.
    """
    choices = "; ".join(entries).replace("%", "%%")
    parser.add_argument("words", nargs="*", help=f"select by substring among: {choices}")
    parser.add_argument("--no-publish", action="store_true", help="only print the results")
    parser.allow_abbrev = False  # `is_publishing` matches the whole flag
    arguments = parser.parse_intermixed_args()
    words = arguments.words or [""]
    selected = {name: entry for name, entry in entries.items() if any(w in name for w in words)}
    if not selected:
        parser.error(f"no name contains any of {words}; the names are: {'; '.join(entries)}")
    return arguments, selected


def select_entries(description, entries):
    """Return the selected entries, for a benchmark with no arguments of its own."""
    return parse_arguments(argparse.ArgumentParser(description=description), entries)[1]


def is_publishing():
    return "--no-publish" not in sys.argv


def format_number(value):
    """Format with three significant digits and no exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"


def read_table(name):
    """Return the page's table `name` as {row label: {heading: text}}."""
    lines = _split_page(name)[1].strip().splitlines()
    headings, _, *rows = [line[2:-2].split(" | ") for line in lines] or [[], []]
    return {row[0]: dict(zip(headings[1:], row[1:], strict=True)) for row in rows}


def publish_rows(name, rows, first_heading):
    """Print `rows` and, unless --no-publish is given, merge them into the page's table `name`."""
    rows = {
        label: {k: format_number(v) if isinstance(v, float) else str(v) for k, v in row.items()}
        for label, row in rows.items()
    }
    for label, row in rows.items():
        print(label, row, flush=True)
    if not is_publishing():
        return
    existing = read_table(name)
    rows = existing | {label: existing.get(label, {}) | row for label, row in rows.items()}
    headings = list(dict.fromkeys(key for row in rows.values() for key in row))
    table = [[first_heading, *headings], ["---"] * (1 + len(headings))]
    table += [[label, *(row.get(key, "") for key in headings)] for label, row in rows.items()]
    before, _, after = _split_page(name)
    lines = "".join(f"| {' | '.join(cells)} |\n" for cells in table)
    PAGE_PATH.write_text(f"{before}\n{lines}\n{after}")


def _split_page(name):
    start_marker, end_marker = f"<!-- {name} -->\n", f"<!-- end {name} -->"
    before, _, remainder = PAGE_PATH.read_text().partition(start_marker)
    if end_marker not in remainder:
        raise ValueError(
            f"{PAGE_PATH} has no {start_marker.strip()} ... {end_marker} block; add it, or pass "
            "--no-publish."
        )
    table, _, after = remainder.partition(end_marker)
    return before + start_marker, table, end_marker + after
