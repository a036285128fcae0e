"""The public model: the one that `to_pymc` returns.

`pm.sample_posterior_predictive` takes only free variables from a trace, and redraws from the prior
any deterministic of raw variables that the trace lacks. So here each reported variable is free. Its
transform leads to the raw variables, so that NUTS has the same coordinates as in our sampler.
"""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Self

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import Transform
from pymc.exceptions import ImplicitFreezeWarning
from pytensor.graph import ancestors, clone_replace, graph_replace

from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor

# The horseshoe's scales are parents of the slopes, but a fit does not keep them.
UNREPORTED_NAME = r"[\w:]*(_local_scale|slab_variance)"
_REASON = rf"'[\w:]+' \(ancestor is resampled \(({UNREPORTED_NAME}(, )?)+\)\)"
UNREPORTED_PARENT_MESSAGE = rf"[^:]*: ({_REASON}(; )?)+\. "

_open_filters: ContextVar[tuple[Any, ...]] = ContextVar("open_filters", default=())


class PublicModel(pm.Model):
    """Inside its block, PyMC does not suggest redrawing the fitted slopes of a horseshoe."""

    def __enter__(self) -> Self:
        manager = None
        if any(re.fullmatch(UNREPORTED_NAME, name) for name in getattr(self, "named_vars", ())):
            manager = warnings.catch_warnings()
            manager.__enter__()
            warnings.filterwarnings("ignore", UNREPORTED_PARENT_MESSAGE, ImplicitFreezeWarning)
        _open_filters.set((*_open_filters.get(), manager))
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        *others, manager = _open_filters.get()
        _open_filters.set(tuple(others))
        if manager is not None:
            manager.__exit__(*exception)


def declare_free_variable(name: str, prior: Prior) -> Tensor:
    """Declare `name` with the distribution `prior`, and its raw variables as the transform."""
    with pm.Model(model=None) as raw_model:
        built = prior.build()
    if not raw_model.free_RVs:
        return built
    free_variables = pm.modelcontext(None).root.free_RVs
    upstream = set(ancestors([built, *raw_model.potentials], blockers=free_variables))
    parents = [variable for variable in free_variables if variable in upstream]

    draw = prior.sample()
    value, position = draw.type(), pt.vector(shape=(_count_raw_values(raw_model),))
    constrained, raw_log_density = _constrain(raw_model, built, position)
    log_density = _to_function(prior.compute_log_density(value), [value], parents)
    transform = _RawTransform(
        _to_function(_unconstrain(raw_model, prior.invert(value)), [value], parents),
        _to_function(constrained, [position], parents),
        _to_function(raw_log_density, [position], parents),
        log_density,
        len(parents),
    )
    initial = _to_function(_get_initial_value(raw_model, built), [], parents)
    sample = _to_function(draw, [], parents)
    *inputs, output = (
        "(" + ",".join(f"d{index}_{axis}" for axis in range(variable.ndim)) + ")"
        for index, variable in enumerate([*parents, draw])
    )
    return pm.CustomDist(
        name,
        *parents,
        dist=lambda *arguments: sample(*arguments[:-1]),  # the last is the size
        logp=log_density,
        support_point=lambda variable, size, *parents: initial(*parents),
        signature=f"{','.join(inputs)}->{output}",
        class_name="Prior",
        default_transform=transform,
    )


class _RawTransform(Transform):
    """Between a value and the flat vector of its unconstrained raw variables."""

    name = "raw"

    def __init__(
        self,
        unconstrain: Callable[..., Tensor],
        constrain: Callable[..., Tensor],
        raw_log_density: Callable[..., Tensor],
        log_density: Callable[..., Tensor],
        parent_count: int,
    ) -> None:
        self.unconstrain, self.constrain = unconstrain, constrain
        self.raw_log_density, self.log_density = raw_log_density, log_density
        self.parents = slice(1, 1 + parent_count)  # PyMC passes the size, the parents, the RNGs

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.unconstrain(value, *inputs[self.parents])

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.constrain(value, *inputs[self.parents])

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        # The ratio of two densities of one distribution is the Jacobian between their coordinates.
        parents, constrained = inputs[self.parents], self.backward(value, *inputs)
        return self.raw_log_density(value, *parents) - self.log_density(constrained, *parents)


def _count_raw_values(raw_model: pm.Model) -> int:
    return sum(math.prod(raw.type.shape) for raw in raw_model.free_RVs)


def _constrain(raw_model: pm.Model, built: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
    """`built` and the log density of `raw_model`, at the unconstrained `position`."""
    values, terms, end = {}, [], 0
    for raw in raw_model.free_RVs:
        start, end = end, end + math.prod(raw.type.shape)
        value = position[start:end].reshape(raw.type.shape)
        if transform := raw_model.rvs_to_transforms[raw]:
            terms.append(transform.log_jac_det(value, *raw.owner.inputs))
            value = transform.backward(value, *raw.owner.inputs)
        terms.append(pm.logp(raw, value))
        values[raw] = pt.specify_shape(value, raw.type.shape) if raw.ndim else value
    built, *potentials = graph_replace([built, *raw_model.potentials], values)
    return built, sum(term.sum() for term in terms + potentials)


def _unconstrain(raw_model: pm.Model, values: Sequence[Tensor]) -> Tensor:
    parts = []
    for raw, value in zip(raw_model.free_RVs, values, strict=True):
        transform = raw_model.rvs_to_transforms[raw]
        parts.append((transform.forward(value, *raw.owner.inputs) if transform else value).ravel())
    return pt.specify_shape(pt.concatenate(parts), _count_raw_values(raw_model))


def _get_initial_value(raw_model: pm.Model, built: Tensor) -> Tensor:
    values = {
        raw: support_point(raw) if initial is None else pt.as_tensor(initial).astype(raw.dtype)
        for raw, initial in raw_model.rvs_to_initial_values.items()
    }
    return graph_replace(built, values)


def _to_function(
    output: Tensor, inputs: Sequence[Tensor], parents: Sequence[Tensor]
) -> Callable[..., Tensor]:
    """`output` as a function of `inputs` and `parents`, which PyMC replaces by its own copies."""
    placeholders = [parent.type() for parent in parents]
    template = clone_replace(output, dict(zip(parents, placeholders, strict=True)))

    def substitute(*arguments: Tensor) -> Tensor:
        pairs = zip([*inputs, *placeholders], map(pt.as_tensor, arguments), strict=True)
        return graph_replace(template, dict(pairs), strict=False)

    return substitute
