"""Parameter descriptions that several estimators share."""

from textwrap import dedent

SECTIONS = {
    "linear_parameters": """
        prior_scale : float, "auto" or None, default=None
            Prior sd of each coefficient and of each whole monotonic effect; for the horseshoe,
            its global scale. "auto" learns a scale for each kind of term, and pools the levels of
            each factor. None does too, except for a sparse X of over 2,000 columns.
        prior : {"auto", "normal", "student_t", "laplace", "horseshoe"}, default="auto"
            The shape of that prior. "auto" is normal for a numeric `prior_scale`. A learned scale
            gets a lower bound and, where the rows identify the slopes, the Student-t.
        categories : dict, optional
            Column -> its levels, lowest first. A column named here is ordinal. Other ordinal
            columns take their levels from their dtype, or from their sorted numbers.
        monotonic_cst : dict or array-like of -1, 0 and 1, optional
            Fixes the direction of a column's effect or coefficient.
        concentration : float or dict, default=1.0
            Of the Dirichlet prior on how an effect divides among its steps; larger is more even. A
            dict gives a column one number, or one for each step.
        smooth_features : list of names, indices or booleans, or "auto", optional
            Numeric columns whose effect is a penalized spline with a sampled roughness. "auto"
            takes every continuous column. Under `monotonic_cst` a smooth is monotone in each draw.
        interactions : list of pairs of columns, or "auto", optional
            The columns of a pair may be of any kinds. "auto" takes all pairs, shrunk by a sampled
            relevance for each column.
        group_features : list of names, indices or booleans, optional
            Columns whose levels each get a partially pooled intercept.
        group_slopes : dict, optional
            Group column -> the columns whose slope, or whole monotonic effect, varies by group.
            These are correlated with the group's intercept, with an LKJ(1) prior.
        group_scale : float or "auto", default="auto"
            The sd of those intercepts and slopes ~ HalfNormal(`group_scale`). "auto" is 1 for a
            numeric `prior_scale`, and otherwise a half-t prior.
        offset_feature : str or int, optional
            A column that is added to the predictor with coefficient 1.
        exposure_feature : str or int, optional
            A positive column whose logarithm is added to the predictor.
    """,
    "class_weight": """
        class_weight : dict or "balanced", optional
            The relative weight of each class. The weights are rescaled to add no information.
    """,
    "common_parameters": """
        standardize : bool, default=True
            Priors refer to centered columns of unit robust sd, and likewise to a continuous target.
            If False they refer to the raw data. Results are in the data's units either way.
        fit_intercept : bool, default=True
            Whether the model has an intercept. Without one, linear columns are not centered.
        intercept_scale : float or "auto", default="auto"
            Prior sd of the intercept, or of each cutpoint. "auto" is 2.5, or more where the
            columns predict two classes or ordered ones well.
        draws : int, default=1000
            Draws kept per chain.
        chains : int, default=4
            Independent chains.
        tune : int or "auto", default="auto"
            Warm-up iterations per chain. "auto" stops once the sampler is tuned.
        target_accept : float or "auto", default="auto"
            NUTS's target acceptance rate. "auto" is 0.8, or more for priors known to need it.
        device : {"auto", "cpu", "gpu"}, default="auto"
            "auto" uses a GPU only for a large problem.
        progressbar : bool or "auto", default="auto"
            "auto" shows a bar for long fits in a terminal or notebook.
        random_state : int or generator, optional
            Makes the draws repeatable.
    """,
    "linear_attributes": """
        coef_ : ndarray
            Posterior mean slopes, in scikit-learn's shape and in the order of X's columns. An
            ordinal column's entry is its whole effect.
        coef_names_ : ndarray of str
            What each entry of `coef_` is for.
        intercept_ : float or ndarray
            Posterior mean intercept.
        ordinal_features_ : ndarray
            The names, or else the indices, of the columns treated as ordinal.
        effects_ : dict
            Ordinal column -> its posterior mean effect at each level.
    """,
    "common_attributes": """
        idata_ : DataTree
            The posterior, for ArviZ.
        diagnostics_ : dict
            `max_rhat`, `min_ess`, `divergences` and `total_draws`.
        n_features_in_ : int
            The number of columns seen in `fit`.
        feature_names_in_ : ndarray of str
            Their names, if X had text names.
    """,
}


def public[T: type](estimator: T) -> T:
    """Fill in the docstring, and give the class the name under which pickles find it."""
    text = estimator.__doc__ or ""
    for name, section in SECTIONS.items():
        text = text.replace(f"{{{name}}}", dedent(section).strip())
    estimator.__doc__, estimator.__module__ = text, "skbayes"
    return estimator
