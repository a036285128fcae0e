"""Fitting the models of the linear estimators."""
