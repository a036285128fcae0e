"""The rank of a true value among posterior draws, for simulation-based calibration."""

import numpy as np
import pandas as pd

RANKED_DRAW_COUNT = 39


def rank_truth(truth, draws):
    """Return the ranks of the first four entries of each of `draws`, whose first axis is time."""
    ranks = {}
    for name, values in draws.items():
        # Rank uniformity assumes independent draws, so thin them.
        thinned = values[np.linspace(0, len(values) - 1, RANKED_DRAW_COUNT).astype(int)]
        is_below = thinned.reshape(RANKED_DRAW_COUNT, -1) < np.ravel(truth[name])
        ranks |= {f"{name}[{i}]": rank for i, rank in enumerate(is_below.sum(axis=0)[:4])}
    return ranks


def jitter_ranks(rows, rng):
    """Return a table of `rows`, made continuous on (0, 1)."""
    table = pd.DataFrame(rows)
    return (table + rng.random(table.shape)) / (RANKED_DRAW_COUNT + 1)
