"""Run each CPU benchmark in its own process, forwarding the options. Takes a few hours."""

import subprocess
import sys

# `baseline` needs a second checkout and `gpu` needs a GPU, so both are run separately.
MODULES = ["speed", "startup", "interfaces", "scale", "tall", "accuracy", "tables", "coverage"]
MODULES += ["calibration", "agreement", "terms", "curves", "boosting", "first_fit"]

for name in MODULES:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]], check=True)
