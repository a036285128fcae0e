"""Fully Bayesian scikit-learn estimators."""

import lazy_loader

# PyMC and JAX take seconds to import, so the names in __init__.pyi load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
