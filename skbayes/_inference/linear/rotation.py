"""Coefficients with an isotropic normal prior, rotated onto the principal axes of their columns.

On those axes each coefficient's information is known, which a learned scale needs. Axes beyond the
number of rows meet no data, so they are dropped and then drawn from the prior.
"""

from dataclasses import replace

import numpy as np

from skbayes._backend.padding import get_padded_size
from skbayes._data.dataset import Arrays
from skbayes._data.moments import compute_robust_moments
from skbayes._inference.linear.conjugation import Conjugation
from skbayes._inference.linear.transform import ModelTransform, Problem


class Rotation(ModelTransform):
    name = "rotation"

    def is_useful(self, problem: Problem) -> bool:
        term = problem.dense_term
        if term is None or not term.is_isotropic:
            return False
        is_wide = term.slope_count > get_padded_size(problem.data.row_count)
        has_funnel = term.prior.is_learned and term.slope_count > 1
        return is_wide or has_funnel or Conjugation().is_applicable(problem)

    def apply(self, problem: Problem) -> Problem:
        data, term = problem.data, problem.dense_term
        assert term is not None
        count, weight, max_count = term.slope_count, data["weight"], get_padded_size(data.row_count)
        unit, center = data["coef_unit"][:count], data["X_center"][:count]
        X = (data["X"][:, :count] - center) * unit
        if count > max_count:
            weighted = np.pad(X * np.sqrt(weight)[:, None], [(0, max_count - len(X)), (0, 0)])
            axes = np.linalg.svd(weighted, full_matrices=False)[2].T
        else:
            axes = np.linalg.eigh((X.T * weight) @ X)[1]
        X, kept = X @ axes, axes.shape[1]
        variance = compute_robust_moments(X, weight)[1]
        rotated = data.with_rows(X=np.hstack([X, data["X"][:, count:]])).with_constants(
            X_center=np.append(np.zeros(kept), data["X_center"][count:]),
            coef_unit=np.append(np.ones(kept), data["coef_unit"][count:]),
            coef_information=data["row_information"] * weight.sum() * variance,
        )
        return replace(
            problem,
            model=problem.model.replace_term(replace(term, slope_count=kept)),
            data=rotated,
            inverse={"axes": axes, "unit": unit, "center": center},
        )

    def restore_draws(self, draws: Arrays, problem: Problem, rng: np.random.Generator) -> Arrays:
        axes, unit, center = (problem.inverse[name] for name in ("axes", "unit", "center"))
        term, (count, kept) = problem.dense_term, axes.shape
        assert term is not None
        shape, on_axes = (count, *draws["coef"].shape[1:]), draws["coef"][:kept].reshape(kept, -1)
        if kept < count:
            name = term.prior.scale_name
            coef = rng.standard_normal(shape)
            coef *= draws[name] if term.prior.is_learned else problem.data[f"{name}_prior"]
            coef = coef.reshape(count, -1)
            coef += axes @ (on_axes - axes.T @ coef)
        else:
            coef = axes @ on_axes
        coef *= unit[:, None]
        shift, coef = (center @ coef).reshape(shape[1:]), coef.reshape(shape)
        if term.level_counts:
            coef = np.concatenate([coef, draws["coef"][kept:]])
        restored = draws | {"coef": coef}
        if "cutpoints" in draws:
            restored["cutpoints"] = draws["cutpoints"] + shift
        elif "intercept" in draws:
            restored["intercept"] = draws["intercept"] - shift
        return restored
