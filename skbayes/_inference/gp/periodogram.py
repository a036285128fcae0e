"""Candidates for a sampled period, whose posterior has a narrow mode at each of many values."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, signal

MAX_FREQUENCY_COUNT = 20_000
OVERSAMPLING = 6  # frequencies in the width of a peak
HARMONIC_COUNT = 4  # that are removed for each known period
BACKGROUND_WIDTH = 15 * OVERSAMPLING


def find_periods(
    x: np.ndarray,
    y: np.ndarray,
    covariates: np.ndarray,
    known_periods: Sequence[float],
    bounds: np.ndarray,
) -> np.ndarray:
    """A few periods within `bounds`, best first, at which y varies with x.

    A cubic trend, the `covariates` and the harmonics of the `known_periods` are removed first.
    """
    extent = np.ptp(x)
    if not extent:
        return np.sqrt([bounds.prod()])
    trend = np.polynomial.legendre.legvander(2 * (x - x.min()) / extent - 1, 3)
    harmonics = np.outer(1 / np.array(known_periods), np.arange(1, HARMONIC_COUNT + 1))
    angles = 2 * np.pi * np.outer(x, harmonics)
    design = np.hstack([trend, covariates, np.cos(angles), np.sin(angles)])
    residual = y - design @ np.linalg.lstsq(design, y)[0]

    lowest, highest = 1 / bounds[::-1]
    count = int(np.clip(OVERSAMPLING * extent * (highest - lowest), 16, MAX_FREQUENCY_COUNT))
    frequencies, power = np.linspace(lowest, highest, count), np.empty(count)
    # Each step to the next frequency is one complex product per row.
    waves = residual * np.exp(2j * np.pi * lowest * x)
    step = np.exp(2j * np.pi * (frequencies[1] - lowest) * x)
    for index in range(count):
        power[index], waves = abs(waves.sum()) ** 2, waves * step

    peaks = signal.find_peaks(np.pad(power, 1, constant_values=-1))[0] - 1
    # What remains of a trend gives high peaks at long periods, but a high background too.
    background = ndimage.median_filter(power, BACKGROUND_WIDTH, mode="reflect")
    prominent = peaks[np.argmax(power[peaks] / (background[peaks] + 1e-300))]
    periods = 1 / frequencies[[*peaks[np.argsort(-power[peaks])[:2]], prominent]]
    # The highest peak may be a harmonic of the true period.
    multiples = [m * periods[0] for m in (2, 3) if m * periods[0] <= bounds[1]]
    return np.array(list(dict.fromkeys([*periods, *multiples])))
