"""Names the place in the user's code that a node of Dynamo's graph came from."""

import re
from pathlib import Path
from types import FunctionType

from torch.fx import Node

from kcache_triton.api import function_label

from .patches.provenance import TORCH_FOLDER

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)')


def place_of(node: Node) -> str:
    """The user's function that a node calls, or else the one that it stands in, with its line."""
    if type(node.target) is FunctionType:
        code = node.target.__code__
        if not code.co_filename.startswith(TORCH_FOLDER):
            return function_label(code)
    for file, line, function in reversed(_FRAME.findall(node.meta.get("stack_trace") or "")):
        if not file.startswith(TORCH_FOLDER):
            return f"{function} ({Path(file).name}:{line})"
    return "the graph"
