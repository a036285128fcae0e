"""ArviZ's groups, as xarray datasets."""

from typing import Any, NamedTuple, Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._lazy import Group, LazyModule, xr
from skbayes._posterior.observations import Observations
from skbayes._posterior.posterior import Posterior
from skbayes._posterior.summary import LabeledDraws

SAMPLE_DIMS = ("chain", "draw")
OBSERVATION_DIMS: dict[str, tuple[str, ...]] = {"y": ("observation",)}

type Tree = Any  # an `xarray.DataTree`

deferred = LazyModule("skbayes._posterior.deferred")


def build_sample_groups(labeled: LabeledDraws, statistics: Arrays) -> dict[str, Group]:
    return {
        "posterior": build_sampled_dataset(*labeled),
        "sample_stats": build_sampled_dataset(statistics, {}, {}),
    }


class ObservedRows(NamedTuple):
    """The training rows as ArviZ sees them."""

    data: Dataset
    y: np.ndarray
    labels: np.ndarray  # of the dimension "observation"
    weight: np.ndarray | None  # of each in the log likelihood; None if that is too large to keep

    @classmethod
    def from_posterior(
        cls,
        posterior: Posterior,
        y: np.ndarray,
        row_indices: np.ndarray,
        observations: Observations,
        max_size: int,
    ) -> Self:
        data, weight, counts = posterior.data, observations.weight, observations.repeat_count
        if counts.sum() * posterior.draw_count > max_size:
            return cls(data, y, row_indices, None)
        if counts.sum() <= data.row_count:
            return cls(data, y, row_indices, weight)
        # ArviZ has no weights, so a row is repeated for each of its observations.
        rows, weight = (values.repeat(counts.astype(int)) for values in (observations.row, weight))
        return cls(data.take_rows(rows), y[rows], np.arange(len(rows)), weight)


def build_observation_groups(
    posterior: Posterior, observed: ObservedRows, chain_count: int
) -> dict[str, Group]:
    coords, weight = {"observation": observed.labels}, observed.weight
    groups = {"observed_data": _build_dataset({"y": (OBSERVATION_DIMS["y"], observed.y)}, coords)}
    if weight is None:
        return groups
    shape = chain_count, posterior.draw_count // chain_count, len(weight)

    def compute_log_likelihood() -> np.ndarray:
        values = posterior.map_training_rows(posterior.compute_log_likelihood, observed.data)
        values = values if (weight == 1).all() else values * weight[:, None]
        return values.T.reshape(shape)

    # It takes as long as a small fit, and most uses of the other groups never read it.
    variable = (
        SAMPLE_DIMS + OBSERVATION_DIMS["y"],
        deferred.defer_values(compute_log_likelihood, shape),
    )
    coords |= dict(zip(SAMPLE_DIMS, map(np.arange, shape), strict=False))
    groups["log_likelihood"] = _build_dataset({"y": variable}, coords)
    return groups


def build_outcome_group(values: np.ndarray, observed: ObservedRows, chain_count: int) -> Group:
    """From (observations, draws)."""
    by_chain = {"y": values.reshape(len(values), chain_count, -1)}
    return build_sampled_dataset(by_chain, OBSERVATION_DIMS, {"observation": observed.labels})


def build_tree(groups: dict[str, Group]) -> Tree:
    return xr.DataTree(children={name: xr.DataTree(group) for name, group in groups.items()})


def build_sampled_dataset(
    draws: Arrays, dims: dict[str, tuple[str, ...]], coords: dict[str, Any]
) -> Group:
    variables = {
        name: (SAMPLE_DIMS + dims.get(name, ()), np.moveaxis(values, (-2, -1), (0, 1)))
        for name, values in draws.items()
    }
    sizes = next(iter(draws.values())).shape[-2:]
    return _build_dataset(
        variables, dict(zip(SAMPLE_DIMS, map(np.arange, sizes), strict=True)) | coords
    )


def _build_dataset(variables: dict[str, Any], coords: dict[str, Any]) -> Group:
    used = {dim: coords[dim] for dims, _ in variables.values() for dim in dims}
    return xr.Dataset(variables, used, {"inference_library": "skbayes"})
