"""A family and its predictors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.table import Table
from skbayes._lazy import import_lock, pm, pt, pytensor
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.families.base import Family
from skbayes._model.outcome import compute_pointwise_likelihood, declare_outcome
from skbayes._model.predictor import Predictor
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.base import Coords, LabelSource, Term

type PyMCModel = Any  # a `pymc.Model`


@dataclass(frozen=True)
class Model:
    family: Family
    predictors: tuple[Predictor, ...]  # of eta, then of any of the family's own parameters

    @property
    def predictor(self) -> Predictor:
        return self.predictors[0]

    @property
    def terms(self) -> Iterator[Term]:
        return (term for predictor in self.predictors for term in predictor.terms)

    @property
    def family_dims(self) -> Dims:
        """The family's parameters that have no predictor."""
        predicted = {predictor.parameter for predictor in self.predictors}
        return {name: dims for name, dims in self.family.dims.items() if name not in predicted}

    @property
    def dims(self) -> Dims:
        """The variables that a fit keeps, with the names of their dimensions."""
        dims = {name: axes for p in self.predictors for name, axes in p.dims.items()}
        return dims | self.family_dims

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return tuple(name for term in self.predictor.terms for name in term.hyperparameters)

    @property
    def hidden_variables(self) -> list[str]:
        return [name for predictor in self.predictors for name in predictor.hidden_variables]

    @property
    def basis_variables(self) -> list[str]:
        return [name for predictor in self.predictors for name in predictor.basis_variables]

    def supports(self, transform: str) -> bool:
        """Whether the family and every term have opted in to `transform`."""
        components = (self.family, *self.terms)
        return len(self.predictors) == 1 and all(transform in c.transforms for c in components)

    def replace_term(self, term: Term) -> Self:
        return replace(self, predictors=(self.predictor.replace_term(term), *self.predictors[1:]))

    def encode_rows(self, table: Table) -> Arrays:
        return {k: v for p in self.predictors for k, v in p.encode_rows(table).items()}

    def to_model_inputs(self, data: Dataset) -> Dataset:
        for term in self.predictor.terms:
            data = term.to_model_inputs(data)
        return data

    def to_public(self, variables: Arrays, data: Dataset) -> Arrays:
        public = {k: v for p in self.predictors for k, v in p.to_public(variables, data).items()}
        return public | {name: variables[name] for name in self.family_dims if name in variables}

    def invert_link(self, predictor: Predictor, eta: Any, data: Any, math: Any = np) -> Any:
        """The family's parameter that `predictor` gives, within its floor and its ceiling."""
        value = self.family.parameter_links[predictor.parameter].invert(eta, math)
        floor, ceiling = f"{predictor.parameter}_floor", f"{predictor.parameter}_ceiling"
        value = value / (1 + value / data[ceiling]) if ceiling in data else value
        return value + data[floor] if floor in data else value

    def get_coords(self, source: LabelSource) -> Coords:
        coords = {k: v for p in self.predictors for k, v in p.get_coords(source).items()}
        coords["observation"] = source.row_indices
        return coords | ({"class": source.class_labels} if self.family.class_shape else {})

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        rows: dict[str, PriorRow] = {}
        for predictor in self.predictors:
            local, labels = predictor.localize({}, data)[1], predictor.remove_prefix(coords)
            terms = sorted(predictor.terms, key=lambda t: t.name not in ("intercept", "cutpoints"))
            described = (row for term in terms for row in term.describe_priors(local, labels))
            rows |= predictor.add_prefix({row.parameter: row for row in described})
        for name in self.family_dims:
            rows[name] = rows.get(name) or self.family.describe_prior(name, data)
        return [row._replace(parameter=name) for name, row in rows.items()]

    def build(self, arrays: Arrays, coords: Coords | None = None) -> PyMCModel:
        """The sampler's model, with all of `arrays` in `pm.Data`; with `coords`, the public one."""
        # `model=None` keeps it out of any model that the caller has open.
        with pytensor.config.change_flags(floatX="float64"), pm.Model(model=None) as model:
            data = {name: _declare_scoped(pm.Data, name, value) for name, value in arrays.items()}
            variables = self.build_variables(BuildContext(data))
            for name in self.dims:
                if name not in model.named_vars:
                    _declare_scoped(pm.Deterministic, name, variables[name])
        if coords is None:
            return model
        # PyMC assumes that data which a trace lacks have changed, and warns if a prior reads them.
        likelihood = model["likelihood"]
        priors = [model[name] for name in self.dims]
        priors += [potential for potential in model.potentials if potential is not likelihood]
        ancestors = pytensor.graph.ancestors
        mutable = set(ancestors([likelihood])) - set(ancestors(priors))
        return self._build_public(arrays, coords, {k for k in arrays if data[k] not in mutable})

    def _build_public(self, arrays: Arrays, coords: Coords, constant_names: set[str]) -> PyMCModel:
        with import_lock:
            from skbayes._model.public import PublicModel
        with (
            pytensor.config.change_flags(floatX="float64"),
            PublicModel(coords=coords, model=None) as model,
        ):
            data = {
                name: pt.constant(value, dtype=np.result_type(value).name)
                if name in constant_names
                else _declare_scoped(pm.Data, "y_observed" if name == "y" else name, value)
                for name, value in arrays.items()
            }
            variables = self.build_variables(BuildContext(data, public_arrays=arrays))
            reported = {name: variables[name] for name in self.dims}
            for name, variable in self.to_public(reported, Dataset(arrays)).items():
                if name not in model.named_vars:
                    _declare_scoped(pm.Deterministic, name, variable)
                if self.dims[name]:
                    model.named_vars_to_dims[name] = self.dims[name]
        return model

    def build_variables(self, context: BuildContext) -> Tensors:
        """Declare the priors and the likelihood."""
        declared_by_terms = self.predictor.dims
        parameters = {
            name: self.family.build_parameter(name, replace(context, parameters={}))
            for name in self.family_dims
            if name not in declared_by_terms
        }
        variables: Tensors = {}
        for predictor in self.predictors[1:]:
            local = replace(context, data=predictor.remove_prefix(context.data), parameters={})
            with pm.Model(name=predictor.scope):
                built = predictor.build_parameters(local)
            variables |= predictor.add_prefix(built)
            eta = predictor.compute_eta(built, local.data)
            parameters[predictor.parameter] = self.invert_link(predictor, eta, context.data, pt)
        context = replace(context, parameters=parameters)
        self.predictor.build_parameters(context)
        self.build_likelihood(context)
        return variables | context.parameters

    def build_likelihood(self, context: BuildContext) -> None:
        data, parameters = context.data, context.parameters
        eta = self.predictor.compute_eta(parameters, data)
        if eta_shape := _get_missing_shape(eta, data["y"], self.family.class_shape):
            eta = pt.broadcast_to(eta, eta_shape)
        variance = self.predictor.compute_variance(parameters, data)
        if context.is_public:
            declare_outcome(self.family, data, eta, variance, parameters)
            return
        pointwise = compute_pointwise_likelihood(self.family, data, eta, variance, parameters)
        pm.Potential("likelihood", (data["weight"] * pointwise).sum())


def _declare_scoped(declare: Callable[[str, Any], Tensor], name: str, value: Any) -> Tensor:
    """PyMC accepts "::" in a name only as the prefix of a nested model."""
    scope, _, local_name = name.rpartition("::")
    with pm.Model(name=scope):
        return declare(local_name, value)


def _get_missing_shape(eta: Any, y: Tensor, class_shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The shape to broadcast eta to if it is the same for every row; else empty."""
    is_constant = getattr(eta, "ndim", 0) <= len(class_shape)
    return (y.shape[0], *class_shape) if is_constant else ()
