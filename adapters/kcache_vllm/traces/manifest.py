"""What an artifact turned out to depend on: the values, files and custom ops behind its trace."""

import dis
import os
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Self

from kcache_inductor.api import cpu_traits, digest_rules, outside_calls
from kcache_remote import UncertainError
from kcache_traces import pickles
from kcache_traces.checking import MismatchError, check
from kcache_traces.read_set import Frame
from kcache_traces.reads import files
from kcache_traces.writing.leaks import check_for_addresses, check_for_secrets
from kcache_traces.writing.read_set import read_set_of, texts_in
from kcache_traces.writing.recording import Recording


@dataclass
class Manifest:
    """The things to check before an artifact is loaded, each with a digest of how it was.

    vLLM drops Dynamo's guards, so the read set leaves no size or number to them.
    """

    reads: bytes = b""
    """The pickled read set, or nothing if it cannot be pickled."""
    files: dict[str, str] = field(default_factory=dict)
    """By module, those of the traced code and of the custom ops."""
    cpu: str = ""
    """The CPU's traits, for a model on a GPU that computes on the CPU too."""
    doubt: str = ""
    """Why the artifact must stay on the host that made it, if it must."""

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**pickles.loads(content, "", "", ()))

    def to_bytes(self) -> bytes:
        return pickles.dumps(vars(self), (), {}, {})

    @classmethod
    def of(cls, frame: Frame, recording: Recording, capture: Any, gpus: set[Any]) -> Self:
        """Make the manifest of what Dynamo has just traced, for a key that holds these GPUs."""
        manifest, bytecode = cls(), capture.graph_capture_output.bytecode
        with recording.refusing_on_doubt():
            manifest._add_graph(recording, capture.backend_input, gpus)
        manifest.files |= files.digests_of(each.scope for each in recording.inlined)
        loaded = {e.argval for e in dis.get_instructions(bytecode) if e.opname == "LOAD_GLOBAL"}
        for name in recording.results - loaded:
            frame.globals.pop(name, None)  # which nothing uses, and a pod that loads never gets
        reads, values = read_set_of(frame, recording, bytecode)
        with recording.refusing_on_doubt():
            manifest.reads = pickles.dumps(reads, recording.installed, {}, {})
            check_for_addresses(frame, recording, reads, bytecode, values)
            # The artifact may hold computed texts, as layers' names are, but no variable's value.
            texts = repr([*texts_in(bytecode), capture.backend_input.graph_module.code])
            check_for_secrets(frame, recording, reads, None, manifest.reads + os.fsencode(texts))
        made = (name for name, how in reads.installed.items() if how.kind in ("named", "scope"))
        if loaded & recording.results.union(made):
            recording.refuse("PyTorch cannot load its bytecode, which needs a global of Dynamo's")
        manifest.doubt = recording.doubt
        return manifest

    def difference(self, frame: Frame) -> str:
        """Say what is not as it was, or give an empty text."""
        if self.cpu and self.cpu != cpu_traits():
            return "the CPU or thread count is different"
        if not self.reads:
            return "nothing that its trace read can be checked"
        try:  # before the files, since it imports the modules that the trace imported
            check(frame, pickles.loads(self.reads, "", "", ()))
        except MismatchError as mismatch:
            return str(mismatch)
        return files.changed(self.files, must_be_imported=True)

    def _add_graph(self, recording: Recording, graph: Any, gpus: set[Any]) -> None:
        """Note what the graph calls. Raises `UncertainError` if it must not be shared."""
        calls = outside_calls(graph.graph_module, graph.example_inputs)
        recording.note_graph(graph.graph_module, calls)
        self.cpu = cpu_traits() if gpus and calls.computes_on_cpu else ""
        for callee in calls.outside:
            with suppress(UncertainError):  # which the read set meets too
                functions = (each for each in digest_rules(callee)[1] if type(each) is FunctionType)
                self.files |= files.digests_of(each.__globals__ for each in functions)
        if not calls.gpus <= gpus:
            raise UncertainError("it uses a GPU that none of its weights is on")
