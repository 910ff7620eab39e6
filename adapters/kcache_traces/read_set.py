"""A read set: all that a trace read of a frame. None of it is an object of the program's."""

from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple, Protocol

from .reads.outlines import Outline
from .reads.walk import Sight, Step


class Frame(Protocol):
    """The call of a function that Dynamo traces, from which the steps of a read set start."""

    @property
    def code(self) -> CodeType: ...
    @property
    def locals(self) -> dict[str, Any]: ...
    @property
    def globals(self) -> dict[str, Any]: ...
    @property
    def builtins(self) -> dict[str, Any]: ...
    @property
    def closure(self) -> tuple[Any, ...]: ...


class Recipe(NamedTuple):
    """How to make one of the globals that the new bytecode or a guard uses."""

    kind: str
    """One of "graph", "resume", "comprehension", "builtins", "named" and "scope"."""
    detail: Any = None


@dataclass
class Reads:
    """All that a trace read, with what it found."""

    steps: list[Step]
    sights: list[Sight | None]
    """None where a value cannot be compared, which leaves the recording in doubt."""
    outlines: list[Outline | None]
    words: frozenset[int]
    late: frozenset[str]
    imports: dict[str, str]
    """By the global name that Dynamo gives it, each module that the trace used."""
    installed: dict[str, Recipe]
    relations: dict[str, str]
