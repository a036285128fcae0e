"""The models, in PyMC and PyTensor. Nothing here knows JAX or scikit-learn.

A model is a hashable record of structure, which keys the compilation cache. Whatever may change
between fits of one model (rows, weights, prior scales) is in a `Dataset`.

A variable's own axis comes first, then classes under softmax, then draws if it holds a posterior.
"""
