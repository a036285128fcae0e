"""A node for a formula whose gradient is cheaper by hand than by automatic differentiation."""

from pytensor.compile.builders import OpFromGraph


class ValueAndGradients(OpFromGraph):
    """Its outputs are a scalar, and then that scalar's gradient in each input."""
