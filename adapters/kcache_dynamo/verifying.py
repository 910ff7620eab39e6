"""Verify mode: a frame that could be restored is traced, and the two are compared."""

import difflib
import dis
import re
from collections.abc import Iterator
from types import CodeType

from kcache_traces.reads.objects import is_scope

from .entry import Product

# The globals that Dynamo installs, and some variables, are numbered by the process.
_NUMBERED = re.compile(
    r"\b(__compiled_fn|__resume_at|__comprehension|__builtins_dict|___unnamed_scope"
    r"|___context_manager|___module_\w+?(?=_\d)|(?=_\d))\w*"
)


def difference(stored: Product, fresh: Product) -> str:
    """A unified diff of two frames' graph keys, bytecode and guards. Empty if they are equal."""
    before, after = ([f"{line}\n" for line in _lines(each)] for each in (stored, fresh))
    return "".join(difflib.unified_diff(before, after, "cached", "fresh"))


def _lines(product: Product) -> Iterator[str]:
    yield from (f"graph {key}" for key in product.graphs)
    if product.code is None or product.guards is None:
        yield f"skipped {product.actions}"
        return
    yield from (_NUMBERED.sub(r"\1", each) for each in _instructions(product.code))
    guards = (f"guard {kind} {source.name}" for source, kind, _ in product.guards.guards)
    yield from sorted({_NUMBERED.sub(r"\1", each) for each in guards})


def _instructions(code: CodeType) -> Iterator[str]:
    for each in dis.get_instructions(code):
        if isinstance(inner := getattr(each.argval, "__code__", each.argval), CodeType):
            yield from _instructions(inner)
        elif is_scope(each.argval):
            yield f"{each.opname} the globals of {each.argval.get('__name__')}"
        elif isinstance(each.argval, frozenset):
            yield f"{each.opname} {sorted(map(repr, each.argval))}"
        else:
            yield f"{each.opname} {each.argrepr or each.arg}"
