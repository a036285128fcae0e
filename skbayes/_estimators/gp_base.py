"""What the Gaussian process estimators share: choosing the kernel, and its model and sampler."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skbayes._data.columns import Column, assign_roles
from skbayes._data.dataset import Dataset
from skbayes._data.table import Table
from skbayes._estimators.base import BayesianEstimator
from skbayes._estimators.gp_kernels import Kernel, restore_kernel
from skbayes._estimators.importances import compute_importances
from skbayes._estimators.parameters import POSITIVE, Rule, one_of
from skbayes._inference.result import Fit
from skbayes._io.document import Document
from skbayes._io.state import FittedState
from skbayes._lazy import import_lock
from skbayes._mcmc.settings import SamplerSettings
from skbayes._model.additive import create_additive_model
from skbayes._model.gp import create_gp_model
from skbayes._model.kernels import KERNELS
from skbayes._model.model import Model
from skbayes._model.terms.base import TermOptions
from skbayes._model.terms.gaussian_process import get_gp_term
from skbayes._posterior.posterior import Posterior

MAX_AUTO_RBF_COLUMN_COUNT = 3
# They have no meaning for the additive kernel, and their default is "auto".
STATIONARY_PARAMETERS = ("ard", "length_scale_prior", "approximation")
KERNEL_OBJECT = Rule("a kernel from `skbayes.kernels`", lambda v: isinstance(v, Kernel))


class GPEstimator(BayesianEstimator):
    """The additive kernel is sampled in weight space, so its model has no `GaussianProcessTerm`."""

    kernel: Any
    approximation: str
    kernel_: Any

    def _get_parameter_rules(self) -> dict[str, Rule]:
        kernel_rule = one_of("auto", "additive", *KERNELS) | KERNEL_OBJECT
        return super()._get_parameter_rules() | {"kernel": kernel_rule, "prior_scale": POSITIVE}

    def _get_posterior_type(self, model: Model) -> type[Posterior]:
        if not get_gp_term(model):
            return Posterior
        with import_lock:
            from skbayes._posterior.gp import GPPosterior
        return GPPosterior

    def _assign_roles(self, table: Table, weight: np.ndarray) -> tuple[Column, ...]:
        return assign_roles(table, weight)

    def _create_model(self, options: TermOptions) -> Model:
        kernel = select_kernel(options.parameters, options.schema.column_count)
        options = options._replace(parameters={**options.parameters, "kernel": kernel})
        if kernel == "additive":
            return create_additive_model(options)
        return create_gp_model(options)

    def _sample(
        self, model: Model, data: Dataset, settings: SamplerSettings, rng: np.random.Generator
    ) -> Fit:
        with import_lock:
            from skbayes._inference.gp.fit import fit_gp
            from skbayes._inference.linear.fit import fit_linear
        if get_gp_term(model):
            return fit_gp(model, data, self.approximation, settings, rng)
        return fit_linear(model, data, settings, rng)

    def _derive_attributes(self, state: FittedState) -> dict[str, Any]:
        attributes = super()._derive_attributes(state)
        if not (term := get_gp_term(state.model)):
            return attributes | {"kernel_": "additive", "approximation_": "basis"}
        return attributes | {
            "kernel_": restore_kernel(getattr(term.kernel, "specification", term.kernel.name)),
            "approximation_": "exact" if term.is_exact else "inducing",
            "rank_": int(state.data["inducing_mask"].sum()),
        }

    def __setstate__(self, document: Document) -> None:
        super().__setstate__(document)
        self.kernel = restore_kernel(self.kernel)  # a file holds its specification

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, the sd of its posterior mean contribution to f."""
        posterior = self._get_posterior()
        if get_gp_term(posterior.model):
            raise AttributeError(
                "`feature_importances_` needs kernel='additive', but this fit has "
                f"kernel={self.kernel_!r}. Use `sklearn.inspection.permutation_importance`."
            )
        return compute_importances(posterior, self._state.schema)


def select_kernel(parameters: Mapping[str, Any], column_count: int) -> Any:
    """Resolve "auto", and reject the settings that have no meaning for the kernel."""
    kernel = parameters["kernel"]
    if isinstance(kernel, Kernel):
        return kernel.to_specification()
    changed = [name for name in STATIONARY_PARAMETERS if parameters[name] != "auto"]
    if kernel == "auto":
        return "rbf" if changed or column_count <= MAX_AUTO_RBF_COLUMN_COUNT else "additive"
    if kernel == "additive" and changed:
        settings = ", ".join(f"{name}={parameters[name]!r}" for name in changed)
        raise ValueError(
            f"{settings} has no meaning for kernel='additive', which samples a relevance and a "
            "roughness for each column in a fixed basis. Leave it at 'auto', or use kernel='rbf'."
        )
    return kernel
