"""Choosing hyperparameters with one fit per candidate."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import joblib
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.utils import get_tags

from skbayes._estimators.unwrap import get_final_estimator, list_preprocessors
from skbayes._model.families import FAMILIES
from skbayes._model.families.binomial import Binomial

__all__ = ["LOOSearchCV"]


class LOOSearchCV(GridSearchCV):
    """`GridSearchCV`, scored by leave-one-out cross-validation from one fit per candidate.

    A candidate's score is its `loo().elpd` per row. In a pipeline, the steps before the last are
    fitted to all the rows, so steps that use y raise a `ValueError`.

    Parameters
    ----------
    estimator : skbayes estimator, or a Pipeline that ends in one
    param_grid : dict or list of dicts
    max_refits : int, default=10
        Passed to each candidate's `loo`.
    n_jobs, refit, verbose, pre_dispatch, error_score
        As in `GridSearchCV`.

    Attributes
    ----------
    cv_results_ : dict
        As in `GridSearchCV`. `std_test_score` is the standard error of `mean_test_score`, and
        `elpd`, `se`, `p` and `unreliable` are from `loo`.
    best_estimator_, best_params_, best_score_, best_index_
        As in `GridSearchCV`. The `score` method is `best_estimator_`'s own.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from skbayes import BayesianLogisticClassifier
    >>> from skbayes.model_selection import LOOSearchCV
    >>> X, y = make_moons(100, noise=0.2, random_state=0)
    >>> grid = {"prior_scale": [0.1, 2]}
    >>> LOOSearchCV(BayesianLogisticClassifier(random_state=0), grid).fit(X, y).best_params_
    {'prior_scale': 2}
    """

    scoring: Any = None
    cv: Any = None
    return_train_score = False

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        max_refits: int = 10,
        n_jobs: int | None = None,
        refit: Any = True,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.max_refits = max_refits
        self.n_jobs = n_jobs
        self.refit = refit
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.error_score = error_score

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit and score every candidate on all the rows. `params` go to the estimator's `fit`."""
        model = self._check_candidates(X, y)
        refit = self.refit
        rows = np.arange(X.shape[0] if hasattr(X, "shape") else len(X))
        # The search runs on `self`, so that callbacks receive this estimator and its context.
        self.scoring, self.cv = _LOOScorer(self.max_refits), [(rows, rows[:1])]
        if callable(refit):
            self.refit = partial(_select_best_index, refit)
        elif refit:
            self.refit = "score"
        try:
            super().fit(X, y, **params)
        finally:
            self.refit = refit
            del self.scoring, self.cv

        results = _to_loo_results(self.cv_results_)
        self.cv_results_: dict[str, Any] = results
        self.scorer_, self.multimetric_ = check_scoring(model), False
        if not callable(self.refit):
            self.best_index_ = int(results["rank_test_score"].argmin())
            self.best_score_ = results["mean_test_score"][self.best_index_]
            self.best_params_ = results["params"][self.best_index_]
        return self

    def _check_candidates(self, X: Any, y: Any) -> Any:
        """Raise if the scores would be invalid. Return one candidate's final estimator."""
        checked_hashes, target_signatures = set(), set()
        for parameters in ParameterGrid(self.param_grid):
            model = clone(self.estimator).set_params(**clone(parameters, safe=False))
            steps = [step for pipeline in list_preprocessors(model) for _, step in pipeline.steps]
            model = get_final_estimator(model)
            settings = model.get_params()
            family = FAMILIES.get(settings.get("family", ""), FAMILIES["bernoulli"])
            # Given whole numbers in y, no other family reads `sample_weight` as denominators.
            has_trials = family is Binomial and bool(np.isin(y, (0, 1)).all())
            class_weight = repr(settings.get("class_weight"))
            target_signatures.add((class_weight, family.is_discrete, has_trials))
            if steps and (key := joblib.hash(steps)) not in checked_hashes:
                checked_hashes.add(key)
                _check_target_leakage(steps, X, y)
        if len(target_signatures) > 1:
            raise ValueError(
                "Candidates with different `class_weight`, with a continuous and a discrete "
                "`family`, or with one for trials and one for counts, have scores that cannot be "
                "compared. Search over it with GridSearchCV."
            )
        return model


def _to_loo_results(grid_results: dict[str, Any]) -> dict[str, Any]:
    results = {k: v for k, v in grid_results.items() if "_test_" not in k or k.endswith("_score")}
    results["std_test_score"] = grid_results["mean_test_error"]
    return results | {k: grid_results[f"mean_test_{k}"] for k in ("elpd", "se", "p", "unreliable")}


def _select_best_index(refit: Callable[[dict[str, Any]], int], grid_results: dict[str, Any]) -> int:
    return refit(_to_loo_results(grid_results))


def _check_target_leakage(steps: list[Any], X: Any, y: Any) -> None:
    advice = (
        "Fitted to all the rows, it would leak each held-out target into the score. "
        "Use GridSearchCV for this pipeline."
    )
    for step in (step for step in steps if step not in (None, "passthrough")):
        for component in (step, *step.get_params().values()):
            if isinstance(component, BaseEstimator) and get_tags(component).target_tags.required:
                raise ValueError(f"The step {type(component).__name__} uses y. {advice}")
        try:
            X = clone(step).fit_transform(X, None)
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            try:
                clone(step).fit(X, y)
            except Exception:
                return  # the failure is unrelated to y, so `error_score` applies
            raise ValueError(f"The step {type(step).__name__} needs y. {advice}") from error


class _LOOScorer:
    def __init__(self, max_refits: int) -> None:
        self.max_refits = max_refits

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None
    ) -> dict[str, float]:
        result = get_final_estimator(estimator)._compute_loo(self.max_refits, skips_uniform=True)
        total = result.weight.sum()
        per_row = {"score": result.elpd / total, "error": result.se / total}
        totals = {name: getattr(result, name) for name in ("elpd", "se", "p")}
        return per_row | totals | {"unreliable": len(result.unreliable)}
