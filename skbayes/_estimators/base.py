"""What every fitted estimator offers."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skbayes._backend.threads import single_threaded_blas
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.table import to_builtin
from skbayes._estimators.draws import DrawsMixin
from skbayes._estimators.parameters import FLAG, GENERATOR, get_interval_levels, integer_from
from skbayes._io.netcdf import write_file
from skbayes._io.state import FittedState
from skbayes._mcmc.settings import SamplerSettings
from skbayes._model.model import PyMCModel
from skbayes._model.terms.base import Coords, LabelSource
from skbayes._posterior.checks import build_predictive_group, build_prior_groups
from skbayes._posterior.display import render_fit
from skbayes._posterior.groups import (
    Group,
    ObservedRows,
    Tree,
    build_observation_groups,
    build_sample_groups,
    build_tree,
)
from skbayes._posterior.loo import LOOResult, Refit, compute_loo
from skbayes._posterior.observations import Observations
from skbayes._posterior.prior import build_prior_graph, sample_prior
from skbayes._posterior.summary import LabeledDraws, select_reported_draws, summarize_draws
from skbayes.exceptions import SamplingWarning

MAX_LOG_LIKELIHOOD_SIZE, MAX_SAVED_LOG_LIKELIHOOD_SIZE = 2**24, 2**21  # 134 MB and 17 MB
PRIOR_DRAW_COUNT = 1000


class BayesianEstimator(DrawsMixin):
    """Results from the posterior, labeled with the user's names."""

    def _get_coords(self) -> Coords:
        state = self._get_state()
        labels = [] if state.target.levels is None else list(map(to_builtin, state.target.levels))
        return state.model.get_coords(
            LabelSource(state.schema, state.data, state.row_indices, labels)
        )

    def _get_unit_weights(self) -> np.ndarray:
        """For each training row, the weight in the fit of one unit of `sample_weight`."""
        class_weights, codes = self._state.target.class_weights, self._state.data["y"]
        return np.ones(len(codes)) if class_weights is None else class_weights[codes]

    def _get_observations(self) -> Observations:
        return Observations.from_weights(self._state.data["weight"], self._get_unit_weights())

    def _get_labeled_draws(self) -> LabeledDraws:
        state = self._get_state()
        draws, dims = state.model.to_public(state.draws, state.data), state.model.dims
        return LabeledDraws(draws, {name: dims[name] for name in draws}, self._get_coords())

    def _get_state_with_rows(self, method: str) -> FittedState:
        if not (state := self._get_state()).has_training_rows:
            raise ValueError(
                f"`{method}` needs the training rows, and this model was saved without them. Save "
                "it with `include_data=True`, or fit it again."
            )
        return state

    def _describe_target(self) -> Arrays:
        """What a comparison of models must hold fixed."""
        state = self._get_state_with_rows("compare")
        return {
            "rows": state.row_indices,
            "values": self._decode_target(state.data["y"]),
            "weights": state.data["weight"],
            "class weights": self._get_unit_weights(),
            "discrete": state.model.family.is_discrete,
        }

    def _build_groups(self, state: FittedState, max_size: int) -> dict[str, Group]:
        groups = build_sample_groups(self._get_labeled_draws(), state.statistics)
        if not state.has_training_rows:
            return groups
        observed = self._get_observed_rows(self._decode_target(state.data["y"]), max_size)
        chain_count = state.settings.chains
        return groups | build_observation_groups(self._get_posterior(), observed, chain_count)

    def _get_observed_rows(self, y: np.ndarray, max_size: int) -> ObservedRows:
        return ObservedRows.from_posterior(
            self._get_posterior(), y, self._state.row_indices, self._get_observations(), max_size
        )

    @cached_property
    def idata_(self) -> Tree:
        """The posterior as ArviZ's DataTree. It is built on first use, then kept."""
        return build_tree(self._build_groups(self._get_state(), MAX_LOG_LIKELIHOOD_SIZE))

    def to_inference_data(self) -> Tree:
        """`idata_` with the groups that ArviZ's predictive checks and `psense` need.

        Returns
        -------
        DataTree
            It adds `prior`, `log_prior`, and for the training rows `prior_predictive` and
            `posterior_predictive`. Counts are integers. Class labels that are not integers are
            replaced by their indices in the attribute `levels` of `observed_data`.
        """
        state, posterior = self._get_state(), self._get_posterior()
        labeled = self._get_labeled_draws()
        graph = build_prior_graph(posterior, state.schema)
        prior = sample_prior(posterior, graph, PRIOR_DRAW_COUNT, state.seed)
        groups = build_sample_groups(labeled, state.statistics)
        groups |= build_prior_groups(posterior, prior, graph, labeled)
        if not state.has_training_rows:
            return build_tree(groups)
        levels, y, chain_count = state.target.levels, state.data["y"], state.settings.chains
        decode = self._decode_target if levels is None or levels.dtype.kind in "iu" else np.asarray
        if state.model.family.is_discrete and (y % 1 == 0).all() and y.max() < 2**62:
            y = y.astype(np.int64)
        observed = self._get_observed_rows(decode(y), MAX_LOG_LIKELIHOOD_SIZE)
        groups |= build_observation_groups(posterior, observed, chain_count)
        if levels is not None:
            groups["observed_data"].attrs["levels"] = [str(to_builtin(label)) for label in levels]
        seed = state.seed
        groups["prior_predictive"] = build_predictive_group(prior, observed, 1, seed + 1, decode)
        groups["posterior_predictive"] = build_predictive_group(
            posterior, observed, chain_count, seed + 2, decode
        )
        return build_tree(groups)

    def summary(self, prob: float = 0.94) -> pd.DataFrame:
        """Tabulate the posterior, in the units of the data.

        Parameters
        ----------
        prob : float, default=0.94
            The mass of the central interval.

        Returns
        -------
        DataFrame
            A row per parameter: mean, sd, interval, the probability that it is positive, Monte
            Carlo error, ESS and R-hat. The levels of a factor of three or more are differences
            from their average, which the intercept or the cutpoints then include. So are its
            levels in an interaction of centered columns, and under softmax the classes. A length
            scale that standardized columns share is listed once, in their sds. Spline weights and
            a GP's f are only in `idata_`.
        """
        return summarize_draws(self._get_reported_draws(), get_interval_levels(prob))

    def _get_reported_draws(self) -> LabeledDraws:
        return select_reported_draws(self._get_posterior(), self._get_labeled_draws())

    def _render_fit(self) -> str:
        if not self.__sklearn_is_fitted__():
            return ""
        diagnostics, settings = self._state.diagnostics, self._state.settings
        message = diagnostics.get_warning_message(settings.draws, settings.target_accept)
        return render_fit(self._get_reported_draws(), diagnostics, message)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        render_diagram = super()._repr_html_  # an AttributeError if diagrams are turned off
        return lambda: render_diagram() + self._render_fit()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        if "text/html" in bundle:
            bundle["text/html"] += self._render_fit()
        return bundle

    def prior_summary(self) -> pd.DataFrame:
        """The priors that this fit used, in the units of the data.

        Returns
        -------
        DataFrame
            A row per parameter, labeled as in `summary`, with the distribution as text in
            `prior` and its scale as a number in `scale`.
        """
        state = self._get_state()
        rows = state.model.describe_priors(state.data, self._get_coords())
        return pd.DataFrame(rows).set_index("parameter")

    def loo(self, max_refits: int = 10) -> LOOResult:
        """Estimate leave-one-out cross-validation on the training rows.

        Parameters
        ----------
        max_refits : int, default=10
            Rows for which importance sampling is unreliable are refitted without, worst first, up
            to this many. An outlier also takes up to 12 refits with a fraction of its weight. A
            `SamplingWarning` names any rows that remain unreliable.

        Returns
        -------
        LOOResult
            With `elpd`, `se`, `p`, `elpd_i`, `pareto_k`, `refitted` and `unreliable`.
        """
        return self._compute_loo(max_refits)

    def _compute_loo(self, max_refits: int, skips_uniform: bool = False) -> LOOResult:
        integer_from(0).check("max_refits", max_refits)
        state, posterior = self._get_state_with_rows("loo"), self._get_posterior()
        # A refit estimates one mean, which needs fewer draws than a posterior's tails do.
        draws = max(state.settings.draws // 4, min(state.settings.draws, 250))
        settings = replace(state.settings, draws=draws, device="auto", retry=False)
        rng = np.random.default_rng([state.seed, 1])

        def sample(data: Dataset, settings: SamplerSettings) -> Refit:
            fit = self._sample(state.model, data, settings, rng)
            other = type(posterior).from_chains(fit.model, fit.data, fit.run.draws)
            return Refit(other, fit.run.diagnostics)

        def refit(data: Dataset) -> Refit:
            result = sample(data, settings)
            return result if result.has_converged else sample(data, replace(settings, retry=True))

        efficiency = float(np.clip(state.diagnostics.min_ess / posterior.draw_count, 0.05, 1))
        with single_threaded_blas:
            result = compute_loo(
                posterior,
                state.row_indices,
                self._get_observations(),
                efficiency,
                state.settings.chains,
                refit,
                max_refits,
                skips_uniform,
            )
        if len(rows := result.unreliable):
            advice = f"Increase `max_refits` (now {max_refits})"
            if np.isin(rows, result.refitted).all():
                advice = (
                    "Their refits did not converge or left a large Monte Carlo error. Check these "
                    f"rows for outliers, increase `draws` (now {state.settings.draws})"
                )
            warnings.warn(
                f"Leave-one-out is unreliable for {len(rows)} rows with a high Pareto k "
                f"({np.array2string(rows, threshold=20, separator=', ')}). {advice}, or use "
                "K-fold cross-validation.",
                SamplingWarning,
                stacklevel=3,
            )
        return result

    def to_pymc(self) -> PyMCModel:
        """The PyMC model of this fit, with the variables of `idata_` free and y observed."""
        state = self._get_state_with_rows("to_pymc")
        return state.model.build(state.model.to_model_inputs(state.data).arrays, self._get_coords())

    def save(self, path: str | os.PathLike[str], include_data: bool = False) -> None:
        """Write the fitted model to one netCDF file, which `skbayes.load` and ArviZ can open.

        Parameters
        ----------
        path : str or path
        include_data : bool, default=False
            Also write the training rows, which `loo`, `compare` and `to_pymc` need.
        """
        FLAG.check("include_data", include_data)
        if type(self).__module__ != "skbayes":
            raise TypeError("`load` runs no code, so it could not rebuild a subclass. Use pickle.")
        if include_data:
            state = self._get_state_with_rows("include_data=True")
        else:
            state = self._get_state().drop_training_rows()
        document, parameters = self._build_document(state), self.get_params(deep=False)
        if GENERATOR.accepts(self.random_state):
            parameters["random_state"] = state.seed
        groups = self._build_groups(state, MAX_SAVED_LOG_LIKELIHOOD_SIZE)
        write_file(path, document | {"attributes": parameters}, groups)
