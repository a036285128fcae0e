"""The descriptions that both Gaussian process estimators share."""

from textwrap import dedent

SECTIONS = {
    "gp_parameters": """
        kernel : str or kernel, default="auto"
            "additive" has a smooth effect of each column and their interactions, with a sampled
            relevance per column. "rbf", "matern52", "matern32" and "matern12" are functions of the
            distance between rows. "auto" is "rbf" for up to three columns, or if `ard`,
            `length_scale_prior` or `approximation` is set, and otherwise "additive". For sums,
            products and fixed hyperparameters, see `skbayes.kernels`.
        ard : bool or "auto", default="auto"
            Whether each column has its own length scale. "auto" does for up to three columns.
        length_scale_prior : float or "auto", default="auto"
            A number s makes each length scale ~ Gamma(2, scale=s). "auto" is a log-normal that runs
            from the gaps between rows to several times their extent.
        approximation : {"auto", "exact", "inducing"}, default="auto"
            "inducing" represents f by its values at some of the rows, as many as the fitted length
            scales need. "auto" does so when that is faster than "exact".
    """,
    "gp_attributes": """
        kernel_ : str or kernel
            The kernel that was used.
        approximation_ : str
            "exact" or "inducing"; "basis" for the additive kernel.
        rank_ : int
            The number of distinct rows of X at which f was sampled. Not for the additive kernel.
        feature_importances_ : ndarray
            For each column, the sd of its contribution to f. Only for the additive kernel.
    """,
}


def describe_gp[T: type](estimator: T) -> T:
    for name, section in SECTIONS.items():
        text = estimator.__doc__ or ""
        estimator.__doc__ = text.replace(f"{{{name}}}", dedent(section).strip())
    return estimator
