"""Fits without a sampler, for identities that hold for any draws. Nothing is compiled."""

from unittest.mock import patch

import numpy as np

from skbayes._inference.result import Fit
from skbayes._mcmc.diagnostics import Diagnostics
from skbayes._mcmc.sampler import Run
from skbayes._model.forward import PriorGraph

SHAPE = (2, 50)  # chains, draws


def fit_with_prior_draws(estimator, X, y):
    def sample(model, data, settings, rng):
        draws = PriorGraph(model, data.arrays).prepare_sampler(np.prod(SHAPE), rng)()
        draws = {name: values.reshape(*values.shape[:-1], *SHAPE) for name, values in draws.items()}
        diverging = np.zeros(SHAPE, bool)
        diagnostics = Diagnostics(1.0, np.inf, 0, diverging.size)
        return Fit(model, data, Run(draws, {"diverging": diverging}, diagnostics))

    with patch.object(type(estimator), "_sample", staticmethod(sample)):
        return estimator.set_params(chains=SHAPE[0], draws=SHAPE[1], random_state=0).fit(X, y)
