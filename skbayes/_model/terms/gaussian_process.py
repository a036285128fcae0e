"""f ~ GP(intercept, amplitude^2 k), through its values at the inducing points Z.

With L the Cholesky factor of k(Z, Z) and v standard normal,

    f(Z) = intercept + amplitude L v
    f(x) = intercept + k(x, Z) weights,   weights = amplitude L^-T v.

In the exact model every distinct row of X is an inducing point. In the low-rank model some are, and
the others take their conditional mean. The row array `inducing_index` is each row's index in
`inducing_points`, or -1, and `inducing_mask` is 0 for their padding.

With a fixed basis, which every finished low-rank fit has, the likelihood takes that mean with k at
`basis_hyperparameters`. The training rows are then a constant matrix times f(Z).

For a kernel that has its own amplitudes, `amplitude` is the constant `f_unit`.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import helmert

from skbayes._data.dataset import Arrays, Dataset
from skbayes._data.design import encode_design, get_design_indices, get_design_labels
from skbayes._data.moments import compute_robust_moments, compute_sd_or_one, to_dense
from skbayes._data.table import Table
from skbayes._lazy import pm, pt
from skbayes._model.component import BuildContext, Dims, PriorRow
from skbayes._model.kernels import KERNELS, Kernel
from skbayes._model.kernels.base import KernelScaling
from skbayes._model.kernels.parsing import create_composite_kernel
from skbayes._model.kernels.stationary import select_ard
from skbayes._model.reparameterization import Prior
from skbayes._model.tensors import Tensor, Tensors
from skbayes._model.terms.base import ConstantOptions, Coords, LabelSource, Term, TermOptions

JITTER = 1e-6  # added to the diagonal of k(Z, Z), so that nearly equal rows can be factorized
# The jitter is white noise in f(Z), so in a regression it must stay below the floor of sigma.
REGRESSION_JITTER, REGRESSION_SIGMA_FLOOR = 1e-10, 1e-4
MAX_UNROLLED_FUNCTION_COUNT = 8
# For the classifiers that were saved without these constants.
DEFAULT_CONSTANTS = {"intercept_mean": 0.0, "f_center": 0.0, "f_unit": 1.0}

type Latent = tuple[Tensor, Tensor, Tensor]  # the intercept, amplitude L v, and amplitude v


@dataclass(frozen=True, kw_only=True)
class GaussianProcessTerm(Term):
    name = "gaussian_process"
    hidden_variables = ("weights",)
    basis_variables = ("f",)
    saved_row_arrays = ("inducing_index",)
    imputes_unseen_levels = True

    kernel: Kernel
    has_intercept: bool
    inducing_count: int = 0  # with padding
    is_exact: bool = True
    has_fixed_basis: bool = False
    jitter: float = JITTER

    @classmethod
    def create(cls, options: TermOptions, available: np.ndarray) -> Self:
        parameters, schema = options.parameters, options.schema
        indices = np.append(available, schema.indicator_indices)
        if isinstance(name := parameters["kernel"], str):
            ard = select_ard(parameters["ard"], len(get_design_indices(available, schema.columns)))
            column_count = len(get_design_indices(indices, schema.columns))
            kernel = KERNELS[name].create({**parameters, "ard": ard}, column_count)
        else:
            kernel = create_composite_kernel(parameters, options.table, schema)
        return cls(
            class_shape=options.family.class_shape,
            column_indices=indices,
            columns=schema.columns,
            kernel=kernel,
            has_intercept=bool(parameters["fit_intercept"]),
            jitter=JITTER if options.family.is_classification else REGRESSION_JITTER,
        )

    @property
    def dims(self) -> Dims:
        intercept = {"intercept": self.class_dims} if self.has_intercept else {}
        latent = {"f": ("row", *self.class_dims), "weights": ("inducing_point", *self.class_dims)}
        return intercept | self.hyperparameter_dims | latent

    @property
    def hyperparameter_dims(self) -> Dims:
        return self.kernel.dims | dict.fromkeys(self.amplitude_names, ())

    @property
    def amplitude_names(self) -> tuple[str, ...]:
        """The amplitude of the whole kernel, if it is sampled."""
        return () if self.kernel.has_amplitudes else ("amplitude",)

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        # Given these, the other free variables are standard normal and enter f linearly.
        return (*(f"{h.name}_raw" for h in self.kernel.hyperparameters), *self.amplitude_names)

    @property
    def contrasts(self) -> np.ndarray:
        """(latent functions, classes). Softmax does not identify the mean over the classes."""
        return helmert(self.class_shape[0]) if self.class_shape else np.array([[0.0, 1.0]])

    @property
    def function_shape(self) -> tuple[int, ...]:
        return (len(self.contrasts),) * len(self.class_shape)

    def encode_rows(self, table: Table) -> Arrays:
        return {"X": to_dense(encode_design(table, self.column_indices, self.columns))}

    def compute_constants(self, rows: Dataset, options: ConstantOptions) -> Arrays:
        scaling = options.scaling
        center, variance = compute_robust_moments(rows["X"], rows["weight"])
        indices = get_design_indices(self.column_indices, self.columns)
        is_scaled = scaling.standardize & (indices < options.schema.column_count)
        constants = {"X_center": center, "X_unit": compute_sd_or_one(variance * is_scaled)}
        scale, f_unit = scaling.parameters["prior_scale"] * scaling.y_unit, scaling.outcome.scale
        constants |= self.kernel.compute_constants(
            self.scale_rows(rows["X"], constants),
            KernelScaling(scaling.parameters, constants["X_unit"], scale, f_unit),
        )
        return constants | {
            "amplitude_scale": scale,
            "intercept_scale": scaling.intercept_scale,
            "intercept_mean": scaling.outcome.center * scaling.is_centered,
            "f_center": scaling.outcome.center,
            "f_unit": f_unit,
        }

    def get_amplitude(self, parameters: Arrays, data: Any) -> Any:
        return data["f_unit"] if self.kernel.has_amplitudes else parameters["amplitude"]

    def add_jitter(self, diagonal: Any, math: Any = np) -> Any:
        return diagonal + self.jitter * math.maximum(diagonal, 1)

    def scale_rows(self, X: Any, data: Any) -> Any:
        """Rows in the units that the kernel's priors refer to."""
        return (X - data["X_center"]) / data["X_unit"]

    def get_geometry(self, data: Any) -> Arrays:
        """What `compute_cholesky` and `compute_cross_covariance` read."""
        points = self.scale_rows(data["inducing_points"], data)
        return {"points": points, "mask": data["inducing_mask"]}

    def compute_cholesky(self, hyperparameters: Tensor, geometry: Tensors) -> Tensor:
        # The transpose of a symmetric matrix is already in LAPACK's column-major order.
        return pt.linalg.cholesky(self.compute_gram(hyperparameters, geometry).T)

    def compute_gram(self, hyperparameters: Tensor, geometry: Tensors) -> Tensor:
        """k(Z, Z), with the jitter. Padding is uncorrelated with everything."""
        values, points, mask = self.kernel.split_vector(hyperparameters), *_unpack(geometry)
        matrix = (
            self.kernel.compute_matrix(points, points, values, "float64") * mask[:, None] * mask
        )
        diagonal = self.add_jitter(self.kernel.compute_diagonal(points, values), pt)
        index = np.arange(self.inducing_count)
        return pt.switch(pt.eq(index[:, None], index), diagonal, matrix)

    def compute_cross_covariance(
        self, X: Tensor, hyperparameters: Tensor, geometry: Tensors, dtype: str = "float64"
    ) -> Tensor:
        """k(X, Z), for scaled rows."""
        values, points, mask = self.kernel.split_vector(hyperparameters), *_unpack(geometry)
        return self.kernel.compute_matrix(X, points, values, dtype) * mask.astype(dtype)

    def build_hyperparameters(self, context: BuildContext) -> tuple[Tensor, Tensors]:
        """The kernel's vector, and the variables of `hyperparameter_dims`."""
        data, vector = context.data, self.kernel.build_vector(context)
        reported = self.kernel.to_reported(self.kernel.split_vector(vector), data)
        for name in self.amplitude_names:
            reported[name] = pm.Gamma(name, 2, 1 / data["amplitude_scale"])
        return vector, reported

    def build_parameters(self, context: BuildContext) -> Tensors:
        data, (hyperparameters, reported) = context.data, self.build_hyperparameters(context)
        amplitude = self.get_amplitude(reported, data)
        L = self.compute_cholesky(hyperparameters, self.get_geometry(data))
        build_latent = self._declare_latent if context.is_public else self._build_latent
        intercept, deviation, v = build_latent(context, amplitude, L)
        weights = pt.linalg.solve_triangular(L, v.T, lower=True, trans=1, b_ndim=v.ndim).T
        return reported | {
            "intercept": self._to_classes(intercept[..., None])[0],
            "f": self._to_classes(intercept[..., None] + deviation),
            "weights": self._to_classes(weights),
            "latent": (hyperparameters, intercept, deviation, weights),
        }

    def _create_intercept_prior(self, data: Tensors) -> Prior:
        raw = Prior.from_distribution(pm.Normal, "intercept_raw", shape=self.function_shape)
        return raw.scale(data["intercept_scale"]).shift(get_constant(data, "intercept_mean"))

    def _build_latent(self, context: BuildContext, amplitude: Tensor, L: Tensor) -> Latent:
        v = amplitude * pm.Normal("f_raw", shape=(*self.function_shape, self.inducing_count))
        intercept = pt.zeros(self.function_shape)
        if self.has_intercept:
            intercept = self._create_intercept_prior(context.data).build()
        return intercept, self.multiply(L, v, is_column_major=True), v

    def _declare_latent(self, context: BuildContext, amplitude: Tensor, L: Tensor) -> Latent:
        """As `_build_latent`, from the free variables `intercept` and `f` that users see."""
        assert context.public_arrays is not None
        index = context.public_arrays["inducing_index"]
        index = index[index >= 0]
        first_rows = np.unique(index, return_index=True)[1]
        count = len(first_rows)  # the padding follows these inducing points
        L, intercept = L[:count, :count], pt.zeros(self.function_shape)
        if self.has_intercept:
            prior = self._create_intercept_prior(context.data).map(
                lambda values: self._to_classes(values[..., None])[0], self._to_functions
            )
            intercept = self._to_functions(context.declare("intercept", prior))

        def whiten(deviation: Tensor) -> Tensor:
            ndim = deviation.ndim
            return pt.linalg.solve_triangular(L, deviation.T, lower=True, b_ndim=ndim).T

        def to_deviation(f: Tensor) -> Tensor:
            return self._to_functions(f[first_rows]) - intercept[..., None]

        raw = Prior.from_distribution(pm.Normal, "f_raw", shape=(*self.function_shape, count))
        prior = (
            raw.scale(amplitude)
            .map(lambda v: self.multiply(L, v), whiten, lambda v: pt.log(pt.diagonal(L)))
            .map(
                lambda values: self._to_classes(intercept[..., None] + values)[index], to_deviation
            )
        )
        deviation = to_deviation(context.declare("f", prior))
        padding = np.zeros((*self.function_shape, self.inducing_count - count))
        deviation, v = (pt.concatenate([x, padding], -1) for x in (deviation, whiten(deviation)))
        return intercept, deviation, v

    def compute_contribution(self, parameters: Arrays, data: Any) -> Any:
        """At the training rows. `GPPosterior` evaluates draws at other rows."""
        if self.is_exact:
            return parameters["f"][data["inducing_index"]]
        hyperparameters, intercept, deviation, weights = parameters["latent"]
        X, geometry = self.scale_rows(data["X"], data), self.get_geometry(data)
        if self.has_fixed_basis:
            basis = data["basis_hyperparameters"]
            cross = self.compute_cross_covariance(X, basis, geometry)
            factor = self.compute_cholesky(basis, geometry), True
            matrix, vectors = pt.linalg.cho_solve(factor, cross.T, b_ndim=2).T, deviation
        else:
            matrix = self.compute_cross_covariance(X, hyperparameters, geometry, self.product_dtype)
            vectors = weights
        return self._to_classes(intercept[..., None] + self.multiply(matrix, vectors))

    @property
    def product_dtype(self) -> str:
        return "float64"

    def multiply(self, matrix: Tensor, vectors: Tensor, is_column_major: bool = False) -> Tensor:
        """`matrix` times each of `vectors` ([functions,] inducing points)."""
        dtype, count = self.product_dtype, len(self.contrasts)

        def apply(rows: Tensor) -> Tensor:
            if is_column_major:  # as LAPACK returns it, so its transpose needs no reordering
                return rows.astype(dtype) @ matrix.T.astype(dtype)
            return (matrix.astype(dtype) @ rows.astype(dtype).T).T

        if vectors.ndim == 1:
            return apply(vectors[None])[0].astype("float64")
        if count > MAX_UNROLLED_FUNCTION_COUNT:
            return apply(vectors).astype("float64")
        # A few matrix-vector products are much faster than one narrow matrix product. The gradient
        # of `split` is one concatenation, whereas that of indexing would pad each vector.
        parts = pt.split(vectors, [1] * count, n_splits=count)
        return pt.concatenate([apply(part) for part in parts]).astype("float64")

    def _to_classes(self, values: Tensor) -> Tensor:
        """([functions,] rows) as (rows, [classes])."""
        if not self.class_shape:
            return values
        return (values[:, None, :] * self.contrasts[:, :, None]).sum(axis=0).T

    def _to_functions(self, values: Tensor) -> Tensor:
        """The inverse of `_to_classes`."""
        return self.contrasts @ values.T if self.class_shape else values

    def get_coords(self, source: LabelSource) -> Coords:
        return self.kernel.get_coords() | {
            "feature": get_design_labels(self.column_indices, self.columns, source.schema),
            "row": source.row_indices[source.data["inducing_index"] >= 0],
        }

    def to_public(self, variables: Arrays, data: Dataset) -> Arrays:
        index = data["inducing_index"]
        return super().to_public(variables, data) | {"f": variables["f"][index[index >= 0]]}

    def describe_priors(self, data: Dataset, coords: Coords) -> list[PriorRow]:
        template = f"Normal({get_constant(data, 'intercept_mean'):.6g}, {{}})"
        intercept = PriorRow.with_scale("intercept", template, data["intercept_scale"])
        amplitude = PriorRow.with_scale("amplitude", "Gamma(2, scale={})", data["amplitude_scale"])
        rows = [intercept] * self.has_intercept + self.kernel.describe_priors(data)
        return rows + [amplitude] * len(self.amplitude_names)


def get_gp_term(model: Any) -> GaussianProcessTerm:
    return model.predictor.find_term(GaussianProcessTerm)


def get_constant(data: Any, name: str) -> Any:
    return data[name] if name in data else DEFAULT_CONSTANTS[name]


def _unpack(geometry: Tensors) -> tuple[Tensor, Tensor]:
    return geometry["points"], geometry["mask"]
