"""The interface of a term: one kind of effect, vectorized over all the columns that have it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from skbayes._data.columns import Column, map_by_index
from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.schema import InputSchema
from skbayes._data.table import Table
from skbayes._model.component import BuildContext, Component, Dims, PriorRow
from skbayes._model.families.base import Family
from skbayes._model.scaling import PriorScaling
from skbayes._model.tensors import Tensor, Tensors

MEAN_BLOCK_ROW_COUNT = 256

type Coords = dict[str, Any]
# (rows, [classes]) by the indices of the table columns that a part depends on; () for a constant.
type Contributions = dict[tuple[int, ...], Any]


class TermOptions(NamedTuple):
    """What a term is created from."""

    table: Table  # the training rows as given
    outcome: Arrays  # the row arrays that the likelihood reads: `y`, `weight`, and any others
    schema: InputSchema
    parameters: Mapping[str, Any]  # the estimator's
    family: Family

    @property
    def weight(self) -> np.ndarray:
        return self.outcome["weight"]

    def map_by_index(self, parameter: str) -> dict[int, Any]:
        """A parameter that is a dict by column, or a list with an entry for each."""
        return map_by_index(self.table, self.parameters[parameter], parameter)


class ConstantOptions(NamedTuple):
    """What a term's constants are computed from, beside the merged training rows."""

    scaling: PriorScaling
    family: Family
    schema: InputSchema
    map_by_index: Callable[[str], dict[int, Any]]  # as in `TermOptions`
    previous_terms: tuple["Term", ...]


class LabelSource(NamedTuple):
    schema: InputSchema
    data: Dataset
    row_indices: np.ndarray  # of the training rows in X
    class_labels: list[Any]


class RandomEffect(NamedTuple):
    """A part of eta that is Normal(0, `sd`) given a draw, because no training row informs it."""

    sd: np.ndarray  # (rows, draws); 0 for rows without it
    seeds: np.ndarray | None = None  # rows with equal seeds share it; None for equal rows only
    max_score: float = np.inf  # samples are clipped at this many sds


@dataclass(frozen=True, kw_only=True)
class Term(Component, ABC):
    """Fields that do not affect the graph are not compared, so that tables share programs."""

    class_shape: tuple[int, ...] = ()
    column_indices: np.ndarray = field(default_factory=lambda: np.empty(0, int), compare=False)
    columns: tuple[Column, ...] = field(default=(), compare=False)  # those that have levels

    hidden_variables: ClassVar[tuple[str, ...]] = ()  # kept for predictions, not shown to users
    basis_variables: ClassVar[tuple[str, ...]] = ()  # in `idata_`, but not in `summary`
    saved_row_arrays: ClassVar[tuple[str, ...]] = ()  # needed even without the training rows
    variance_arrays: ClassVar[tuple[str, ...]] = ()  # the row arrays that `compute_variance` reads
    # Whether an unseen level of a factor is integrated over the training levels, as if missing.
    imputes_unseen_levels: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self | None:
        """The term for those of the `available` column indices that it applies to, if any."""

    @property
    @abstractmethod
    def dims(self) -> Dims:
        """The variables that a fit keeps, with the names of their dimensions."""

    @property
    def class_dims(self) -> tuple[str, ...]:
        return ("class",) * len(self.class_shape)

    @property
    def nonlinear_indices(self) -> np.ndarray:
        """The table columns that have a spline."""
        return np.empty(0, int)

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        """Free variables that are expensive to change, and so are updated separately."""
        return ()

    def convert[T: "Term"](self, kind: type[T], **changes: Any) -> T:
        """This term as an instance of its subclass `kind`."""
        return kind(**{own.name: getattr(self, own.name) for own in fields(self)} | changes)

    def encode_rows(self, table: Table) -> Arrays:
        """The row arrays that `compute_contribution` reads."""
        return {}

    def encode_training_rows(self, table: Table) -> Arrays:
        return self.encode_rows(table)

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        """The numbers that the priors read."""
        return {}

    def to_model_inputs(self, data: Dataset) -> Dataset:
        """`data` with every array dense, as `pm.Data` needs."""
        return data

    @abstractmethod
    def build_parameters(self, context: BuildContext) -> Tensors:
        """Declare the priors, and return the variables of `dims`.

        Declare each under its own name, as a plain PyMC variable or with `context.declare`.
        PyMC's posterior predictive sampling redraws any other expression from its prior.
        """

    @abstractmethod
    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        """What the term adds to eta: (rows, [classes]) from tensors, or (..., draws) from draws."""

    def compute_center(self, parameters: Tensors, data: Tensors) -> Tensor:
        """The contribution at the point to which the intercept's prior applies."""
        return 0.0

    def compute_variance(self, parameters: Arrays, data: Any) -> Any | None:
        """The variance of a part of eta that the likelihood integrates out, for each row."""
        return None

    def compute_mean_contribution(self, draws: Arrays, data: Dataset) -> Any:
        """The posterior mean of the contribution."""
        starts = range(0, data.row_count, MEAN_BLOCK_ROW_COUNT)
        blocks = (data.take_rows(slice(start, start + MEAN_BLOCK_ROW_COUNT)) for start in starts)
        return np.concatenate([self.compute_contribution(draws, b).mean(axis=-1) for b in blocks])

    def split_mean_contribution(self, draws: Arrays, data: Dataset) -> Contributions:
        """`compute_mean_contribution`, in parts that add up to it."""
        return {tuple(self.column_indices.tolist()): self.compute_mean_contribution(draws, data)}

    def sample_new_levels(self, draws: Arrays, data: Dataset) -> list[RandomEffect]:
        """What the draws leave undetermined at these rows, such as an unseen level's effect."""
        return []

    def get_coords(self, source: LabelSource) -> Coords:
        """The labels of each dimension in `dims`, other than "class"."""
        return {}

    def to_public(self, variables: Arrays, data: Dataset) -> Arrays:
        """`variables` as users see them."""
        return {k: v for k, v in variables.items() if k not in self.hidden_variables}

    @abstractmethod
    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]: ...


def split_product(matrix: Any, coef: np.ndarray, keys: Iterable[tuple[int, ...]]) -> Contributions:
    """`matrix @ coef`, summed separately over the columns that have each of `keys`."""
    positions: dict[tuple[int, ...], list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return {key: matrix[:, selected] @ coef[selected] for key, selected in positions.items()}
