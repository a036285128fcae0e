"""What fitting any model returns."""

from typing import TYPE_CHECKING, NamedTuple

from skbayes._data.dataset import Dataset
from skbayes._model.model import Model

if TYPE_CHECKING:
    from skbayes._mcmc.sampler import Run


class Fit(NamedTuple):
    model: Model  # with any structure that was chosen while fitting
    data: Dataset  # the given rows, with any arrays that were chosen while fitting
    run: "Run"
    warning_message: str = ""  # beside those of the run's diagnostics
