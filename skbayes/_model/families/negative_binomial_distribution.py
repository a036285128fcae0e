"""SciPy's negative binomial distribution, with a faster cdf at small counts."""

from typing import Any

import numpy as np

from skbayes._lazy import stats

MAX_SUMMED_COUNT = 40  # beyond it, the incomplete beta function costs less than the sum


class NegativeBinomialDistribution:
    """Delegates to `scipy.stats.nbinom`. In `cdf`, `n` and `p` have the shape of the result."""

    def __getattr__(self, name: str) -> Any:
        return getattr(stats.nbinom, name)

    def cdf(self, values: Any, n: np.ndarray, p: np.ndarray) -> np.ndarray:
        if not (max_count := np.max(values)) <= MAX_SUMMED_COUNT:
            return stats.nbinom.cdf(values, n, p)
        mass, failure_probability = p**n, 1 - p
        total = mass * (values >= 0)
        for count in range(1, int(max(max_count, 0)) + 1):
            mass *= (n + (count - 1)) * failure_probability
            mass *= 1 / count
            np.add(total, mass, out=total, where=values >= count)
        return np.minimum(total, 1)
