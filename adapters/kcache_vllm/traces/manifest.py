"""What an artifact turned out to depend on: the values, files and custom ops behind its trace."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from types import CodeType, FunctionType
from typing import Any, Self

import torch
from torch._ops import OpOverload, OpOverloadPacket

from kcache_inductor.api import cpu_traits, digest_rules, outside_calls
from kcache_remote import UncertainError

from . import reads
from .captures import Trace
from .files import digest_of_module, is_keyed_whole, modules_of
from .looks import Looks

_UNCERTAIN = "uncertain"


@dataclass
class Manifest:
    """The things to check before an artifact is loaded, each with a digest of how it was."""

    steps: list[reads.Step] = field(default_factory=list)
    looks: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """By module."""
    ops: dict[str, str] = field(default_factory=dict)
    """By their names under `torch.ops`."""
    functions: dict[str, str] = field(default_factory=dict)
    """The functions and Triton kernels that the graph calls whole, by the places of their steps."""
    cpu: str = ""
    """The CPU's traits, for a model on a GPU that computes on the CPU too."""
    doubt: str = ""
    """Why the artifact must stay on the host that made it, if it must."""

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**json.loads(content))

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self), separators=(",", ":"), sort_keys=True).encode()

    @classmethod
    def of(
        cls, trace: Trace, forward: FunctionType, arguments: Mapping[str, Any], gpus: set[Any]
    ) -> Self:
        """Make the manifest of what Dynamo has just traced, for a key that holds these GPUs."""
        traced = trace.capture.graph_capture_output
        steps, guarded = reads.steps_of(trace)
        values = reads.follow(steps, forward, arguments)
        steps += reads.steps_to_constants(values, traced.bytecode)
        steps += reads.steps_to_optional_globals(values, traced.traced_code)
        steps += reads.steps_to_attribute_names(values, traced.traced_code)
        results, doubt = reads.steps_to_results(values, trace.constant_calls)
        values = reads.follow(steps := steps + results, forward, arguments)
        manifest = cls(steps, Looks().digests(values), doubt=doubt)
        manifest._add_files(traced.traced_code)
        try:
            manifest._add_calls(trace.capture.backend_input, values, gpus)
            reads.check_all_read(steps, values[:guarded])
            reads.check_all_understood(traced.output_graph.guards)
        except UncertainError as error:
            manifest.doubt = str(error)
        return manifest

    def difference(self, forward: FunctionType, arguments: Mapping[str, Any]) -> str:
        """The subject of the first thing that is not as it was, or an empty text."""
        return next(self._differences(forward, arguments), "")

    def _differences(self, forward: FunctionType, arguments: Mapping[str, Any]) -> Iterator[str]:
        if self.cpu and self.cpu != cpu_traits():
            yield "the CPU or thread count"
        # The steps come first, since they import the modules that the trace imported.
        values = reads.follow(self.steps, forward, arguments)
        for place, look in enumerate(Looks().digests(values)):
            if look != self.looks[place]:
                yield f"`{reads.name_of(self.steps, place)}`"
        for name, expected in self.ops.items():
            if _rules_of(_op_named(name))[0] != expected:
                yield f"the code behind the op `{name}`"
        for step, expected in self.functions.items():
            if _rules_of(values[int(step)])[0] != expected:
                yield f"the code behind `{reads.name_of(self.steps, int(step))}`"
        for module, expected in self.files.items():
            if digest_of_module(module) != expected:
                yield f"the source of the module `{module}`"

    def _add_calls(self, graph: Any, values: list[Any], gpus: set[Any]) -> None:
        """Add the outside code that the graph calls. Raises `UncertainError` after the rest."""
        calls = outside_calls(graph.graph_module, graph.example_inputs)
        places = {id(value): place for place, value in reversed(list(enumerate(values)))}
        doubts = ["it uses a GPU that none of its weights is on"] * (not calls.gpus <= gpus)
        self.cpu = cpu_traits() if gpus and calls.computes_on_cpu else ""
        for callee in calls.outside:
            rules, functions, doubt = _rules_of(callee)
            name = getattr(callee, "__name__", type(callee).__name__)
            if isinstance(callee, OpOverload | OpOverloadPacket):
                self.ops[name := str(callee)] = rules
            elif id(callee) in places:
                self.functions[str(places[id(callee)])] = rules
            elif not is_keyed_whole(getattr(callee, "fn", callee).__module__):
                doubt = "only a trace can find it"
            doubts += [f"in {name}, {doubt}"] * bool(doubt)
            self._add_files(each.__code__ for each in functions if hasattr(each, "__code__"))
        if doubts:
            raise UncertainError(doubts[0])

    def _add_files(self, codes: Iterable[CodeType]) -> None:
        names = (name for name in modules_of(codes) if not is_keyed_whole(name))
        self.files |= {name: digest_of_module(name) for name in names}


def _rules_of(callee: Any) -> tuple[str, list[Any], str]:
    """A digest of the code behind a call and its functions, or else the reason why it has none."""
    try:
        return *digest_rules(callee), ""
    except UncertainError as doubt:
        return _UNCERTAIN, [], str(doubt)


def _op_named(name: str) -> Any:
    """The op of this name, or None if no module has defined it yet."""
    try:
        return attrgetter(name)(torch.ops)
    except AttributeError:
        return None
