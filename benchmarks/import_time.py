"""What kcache adds to `import torch` while KCACHE_URL is unset.

python benchmarks/import_time.py
"""

import os
import statistics
import subprocess
import sys

SAMPLES = 20
# What torch does with each of its back ends' entry points, which it lists in any case.
PROGRAM = """
import time
from importlib.metadata import entry_points
(entry_point,) = entry_points(group="torch.backends", name="kcache")
started = time.perf_counter()
entry_point.load()()
print((time.perf_counter() - started) * 1000)
"""

environment = {k: v for k, v in os.environ.items() if not k.startswith("KCACHE_")}
command = [sys.executable, "-c", PROGRAM]
samples = [float(subprocess.check_output(command, env=environment)) for _ in range(SAMPLES)]
print(f"{statistics.median(samples):.2f} ms  ({min(samples):.2f} to {max(samples):.2f})")
