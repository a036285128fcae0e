"""y given its predictor: the weighted log likelihood, and the public model's observed variable."""

from typing import Any

from skbayes._lazy import pm, pt
from skbayes._model.families.base import Family
from skbayes._model.tensors import Tensor, Tensors


def compute_pointwise_likelihood(
    family: Family, data: Tensors, eta: Tensor, variance: Tensor | None, parameters: Tensors
) -> Tensor:
    """The log likelihood of each row. `variance` is that of a part of eta to integrate out."""
    parameters = parameters | family.get_outcome_arrays(data)
    if variance is None:
        return family.compute_log_likelihood(data["y"], eta, parameters)
    return family.compute_marginal_log_likelihood(data["y"], eta, variance, parameters)


def declare_outcome(
    family: Family, data: Tensors, eta: Tensor, variance: Tensor | None, parameters: Tensors
) -> None:
    """Declare `y`. The weights multiply its log density, and a draw has one outcome per row."""
    inputs = {"eta": eta, "weight": data["weight"]} | {k: parameters[k] for k in family.dims}
    inputs |= family.get_outcome_arrays(data)
    inputs |= {} if variance is None else {"variance": variance}
    core_dims = {"eta": ("classes",) * len(family.class_shape)} | family.dims
    signature = ",".join(f"({','.join(core_dims.get(name, ()))})" for name in inputs)

    def sample(*arguments: Any) -> Tensor:
        values = dict(zip(inputs, arguments[:-1], strict=True))  # the last is the size
        eta = values["eta"]
        if variance is not None:
            noise = pm.Normal.dist(shape=tuple(eta.shape))
            eta = eta + (noise.T * pt.sqrt(values["variance"])).T
        parameters = {name: values[name] for name in family.dims}
        return family.sample_outcome(eta, parameters | family.get_outcome_arrays(values))

    def compute_log_density(y: Tensor, *arguments: Tensor) -> Tensor:
        values = dict(zip(inputs, arguments, strict=True))
        return values["weight"] * compute_pointwise_likelihood(
            family, values | {"y": y}, values["eta"], values.get("variance"), values
        )

    pm.CustomDist(
        "y",
        *inputs.values(),
        dist=sample,
        logp=compute_log_density,
        signature=f"{signature}->()",
        class_name=type(family).__name__,
        observed=data["y"],
        dims="observation",
    )
