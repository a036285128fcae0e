"""The graph node for a product with a chunked matrix."""

from pytensor.compile.builders import OpFromGraph


class SparseProduct(OpFromGraph):
    """`sparse.multiply` as one node, which also has the transpose among its inputs."""

    size: int
