"""Fitting a model whose predictor is a Gaussian process."""
