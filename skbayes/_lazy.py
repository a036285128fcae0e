"""Imports that wait for first use, so that loading a linear model and predicting stay light.

`lazy_loader.load` does not serve here: it imports the parent of `pytensor.tensor` at once, and it
puts a stub in `sys.modules`, where any library that scans the loaded modules would trigger it.
"""

import importlib
import threading
from typing import Any

# Hold this around every import inside a function. PyMC, PyTensor and JAX have import cycles, so two
# threads that enter one at different modules could see it partially initialized.
import_lock = threading.RLock()


class LazyModule:
    """Stands for a module, which the first access to one of its attributes imports."""

    def __init__(self, name: str) -> None:
        self._module_name = name
        self._module: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # a probe by `inspect`, `copy` or `abc` must import nothing
            raise AttributeError(name)
        if self._module is None:
            with import_lock:
                self._module = importlib.import_module(self._module_name)
        return getattr(self._module, name)


pm: Any = LazyModule("pymc")
pt: Any = LazyModule("pytensor.tensor")
pytensor: Any = LazyModule("pytensor")
interpolate: Any = LazyModule("scipy.interpolate")
metrics: Any = LazyModule("sklearn.metrics")
optimize: Any = LazyModule("scipy.optimize")
spatial: Any = LazyModule("scipy.spatial")
stats: Any = LazyModule("scipy.stats")
xr: Any = LazyModule("xarray")

type Group = Any  # an `xarray.Dataset`, which an annotation cannot name without importing it
