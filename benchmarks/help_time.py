"""How long `kcache --help` takes, beside an interpreter that does nothing.

python benchmarks/help_time.py
"""

import statistics
import subprocess
import sys
import time

SAMPLES = 20
COMMANDS = {"python": ["-c", ""], "kcache --help": ["-m", "kcache_remote", "--help"]}

for name, arguments in COMMANDS.items():
    samples = []
    for _ in range(SAMPLES):
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        samples.append(time.perf_counter() - started)
    print(f"{name}: {statistics.median(samples):.2f} s  ({min(samples):.2f} to {max(samples):.2f})")
