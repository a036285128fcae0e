"""Measurements of speed, accuracy and calibration. Run each with `python -m benchmarks.NAME`."""
