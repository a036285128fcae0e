"""Plots of fitted models. Each function takes `ax` and returns the Axes it drew on."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "skbayes.plots needs matplotlib. Install skbayes with its `plot` extra: in a copy of the "
        'repository, run `pip install ".[plot]"`.'
    ) from error

from skbayes.plots._calibration import plot_calibration
from skbayes.plots._checks import plot_predictive_check, plot_residuals
from skbayes.plots._contributions import plot_contributions
from skbayes.plots._effects import plot_effects
from skbayes.plots._forest import plot_forest
from skbayes.plots._models import plot_comparison, plot_metric
from skbayes.plots._predictions import plot_errors, plot_separation
from skbayes.plots._surface import plot_decision_surface

__all__ = [
    "plot_calibration",
    "plot_comparison",
    "plot_contributions",
    "plot_decision_surface",
    "plot_effects",
    "plot_errors",
    "plot_forest",
    "plot_metric",
    "plot_predictive_check",
    "plot_residuals",
    "plot_separation",
]
