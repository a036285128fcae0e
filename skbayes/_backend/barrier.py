"""A graph node that stops XLA from fusing a computation into its consumer."""

from typing import Any

from pytensor.compile.builders import OpFromGraph


class Barrier(OpFromGraph):
    """The identity."""


def materialize(values: Any) -> Any:
    """A PyTensor variable that is stored, where XLA would compute it again at every read."""
    placeholder = values.type()
    return Barrier([placeholder], [placeholder.copy()])(values)
