"""Kernels for `GPClassifier` and `GPRegressor`, to be joined by `+` and `*`.

A hyperparameter that is given is fixed, and one that is None is sampled. Products are multiplied
out, and each summand has an amplitude of its own.
"""

from skbayes._estimators.gp_kernels import RBF, Kernel, Linear, Matern, Periodic, Product, Sum

__all__ = ["RBF", "Kernel", "Linear", "Matern", "Periodic", "Product", "Sum"]
