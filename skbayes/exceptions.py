"""Warnings that skbayes raises."""

from sklearn.exceptions import ConvergenceWarning

__all__ = ["SamplingWarning"]


class SamplingWarning(ConvergenceWarning):
    """A result may be unreliable, and skbayes could not fix it by retrying.

    The message says what is wrong and which setting to change.

    Examples
    --------
    >>> import warnings
    >>> from skbayes.exceptions import SamplingWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", SamplingWarning)
    """
