"""What is stored of a frame. None of it is an object of the program's."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

READS, PRODUCT, GRAPH_VARIANTS = "reads.pickle", "product.pickle", "graph-variants.json"


class Host(NamedTuple):
    """What a frame's graph asks of the process. It is stored with the read set."""

    needs: tuple[Any, ...]
    surroundings: dict[str, str]
    settles_attention: bool
    """Whether the order of attention's back ends changed during the trace."""


@dataclass
class Guards:
    """What Dynamo needs to build a frame's guards on live objects."""

    guards: list[tuple[Any, str, Mapping[str, Any]]]
    """Each with its source, its kind and its keywords."""
    layouts: dict[Any, Any]
    on_sizes: Any
    on_key_order: list[Any]
    on_inputs: list[Any]
    builtins: str


class Joints(NamedTuple):
    """What joins the pieces that DDP has cut a graph into."""

    code: str
    """The source of a `forward`, which calls each piece as an attribute of `self`."""
    pieces: list[tuple[str, bool]]
    """Each one's name, and whether its one result is taken out of its tuple."""


@dataclass
class Product:
    """What a trace made. It has no code if Dynamo chose to leave the frame to Python."""

    profile: dict[str, Any]
    code: CodeType | None = None
    guards: Guards | None = None
    graphs: tuple[str, ...] = ()
    """PyTorch's keys of its AOTAutograd entries."""
    joints: Joints | None = None
    actions: tuple[int, int] | None = None
    """If it has no code, what Dynamo is to do with the frame and with those that it calls."""


def variant_of(files: Mapping[str, str], contents: str) -> str:
    """An entry's variant. It names the inlined files, which are so compared before a download."""
    return json.dumps({"files": dict(sorted(files.items())), "contents": contents})


def files_in(variant: str) -> dict[str, str]:
    """By module, the digests of the files that a variant names."""
    files: dict[str, str] = json.loads(variant)["files"]
    return files


def variant_of_bypass(reason: str) -> str:
    """The variant of an entry with no files, which only tells readers why the frame is traced."""
    return json.dumps({"bypass": reason})


def bypass_in(variant: str) -> str:
    """The reason that a variant gives for a bypass, or an empty text."""
    return str(json.loads(variant).get("bypass", ""))
