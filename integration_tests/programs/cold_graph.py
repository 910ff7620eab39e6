"""Compiles a graph with a C++ kernel, once it is told to start. The argument picks the graph.

If the file "stall" exists, the host stands still inside Inductor's compile until it is released.
"""

import sys
from pathlib import Path

import observed
import torch
from client import meet, show_waits
from torch._inductor.metrics import CachedMetricsHelper

# Only a compile makes one. A patch that reads a file in a module that shapes code is a bypass.
start_counting = CachedMetricsHelper.__init__


def stalling(self):
    if Path("stall").exists():
        meet(None, "compile")
    start_counting(self)


def function(x):
    return (x.sin() * factor).sum(0)


CachedMetricsHelper.__init__, factor, x = stalling, int(sys.argv[1]), torch.randn(16, 32)
show_waits()
meet(None, "start")
torch.testing.assert_close(torch.compile(function)(x), function(x))
observed.report()
