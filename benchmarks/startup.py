"""Times whole commands, from starting Python to exit, beside importing SciPy and beside Rscript with glmmTMB.

python benchmarks/startup.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import outof

FORMULA, DATA = "cbind(y, n - y) ~ seed * root", outof.datasets.path("orob2")
OUTOF = Path(sys.executable).with_name("outof")
IN_R = f"library(glmmTMB); summary(glmmTMB({FORMULA}, read.csv('{DATA}'), family = betabinomial))"


def seconds(*command, repeats=5, **environment):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    with tempfile.TemporaryDirectory() as empty:
        times = {
            "outof --help": seconds(OUTOF, "--help"),
            "import pandas, scipy.stats": seconds(sys.executable, "-c", "import pandas, scipy.stats"),
            "outof fit": seconds(OUTOF, "fit", DATA, FORMULA),
            "outof fit, first run": seconds(OUTOF, "fit", DATA, FORMULA, repeats=1, NUMBA_CACHE_DIR=empty),
            "Rscript with glmmTMB": seconds("Rscript", "-e", IN_R),
        }
    for name, taken in times.items():
        print(f"{name}: {taken:.3f} s")


if __name__ == "__main__":
    main()
