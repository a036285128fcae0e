"""Sampling a model efficiently, through transforms that leave its posterior exact."""
