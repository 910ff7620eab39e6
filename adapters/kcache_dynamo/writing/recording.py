"""What is noted of a frame besides its reads: its graph's compile, and its guards."""

from dataclasses import dataclass, field
from typing import Any

from kcache_traces.writing.recording import Recording

from ..attention import order
from .graph import Graph


@dataclass(eq=False)
class FrameRecording(Recording):
    """A recording that goes on through the back end and the building of the guards."""

    attention: list[int] = field(default_factory=order)
    """The order of attention's back ends before the trace."""
    graphs: list[Graph] = field(default_factory=list)
    has_compiled: bool = False
    """Whether any attempt has called the back end."""
    compile_seconds: float = 0.0
    """How long the back end took, which the graph's own entry saves."""
    final_guards: list[Any] | None = None
    input_guards: list[Any] = field(default_factory=list)
    """AOTAutograd's guards on how inputs relate."""
    shape_guards: Any = None
    symbols: list[Any] = field(default_factory=list)
    """The sources of the integers that the graph takes as symbols."""
