"""Replays the switches of grad mode, autocast and attention that a graph's own nodes make."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from kcache_remote import UncertainError

from .. import switches
from ..survey import short_name

_ENTERING = {"_enter_autocast", "_enter_inference_mode"}
_LEAVING = {"_exit_autocast", "_exit_inference_mode"}
_HARMLESS = {"FunctionCtx", "_log_api_usage_once"}
_HARMLESS |= {"_saved_tensors_hooks_disable", "_saved_tensors_hooks_enable"}

Autocast = dict[str, tuple[bool, Any]]


def current() -> tuple[Any, ...]:
    """The modes that a call would be traced under now."""
    return torch.is_grad_enabled(), *autocast_state().items(), *switches.of_attention()


class Replay:
    """Applies the nodes that switch a mode, one by one."""

    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self._regions: list[Any] = []
        self._backends: dict[Node, Any] = {}

    def follow(self, node: Node) -> None:
        """Apply the node if it switches a mode.

        Raises `UncertainError` for an unknown call that takes and gives no value: it may switch a
        mode.
        """
        if node.op not in ("call_function", "call_method"):
            return
        name = short_name(node)
        has_values = any("example_value" in each.meta for each in (node, *node.all_input_nodes))
        if name == "_set_grad_enabled":
            torch.set_grad_enabled(*node.args)
        elif name in _ENTERING:
            self._regions.append(node.target(*node.args, **node.kwargs))
        elif name in _LEAVING and self._regions:
            self._regions.pop().__exit__(None, None, None)
        elif name == "_backend_from_string":
            self._backends[node] = node.target(*node.args)
        elif name == "_sdpa_kernel":
            self._undo.enter_context(switches.attention_restored())
            node.target(*map_arg(node.args, self._backends.__getitem__), **node.kwargs)
        elif not (has_values or name in _HARMLESS):
            cause = "vmap" if name == "lazy_load_decompositions" else name
            raise UncertainError(f"{cause} may change how outside code is traced")

    def leave_regions(self) -> None:
        """Leave the regions of autocast and inference mode that are still open."""
        while self._regions:
            self._regions.pop().__exit__(None, None, None)


@contextmanager
def replaying() -> Iterator[Replay]:
    """Let the block replay a graph's switches, and then undo them."""
    with torch.set_grad_enabled(torch.is_grad_enabled()), ExitStack() as undo:
        replay = Replay(undo)
        undo.callback(replay.leave_regions)
        yield replay


def autocast_state() -> Autocast:
    """Whether autocast is on, and for which dtype, by device."""
    return {d: (torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in ("cpu", "cuda")}


@contextmanager
def under_autocast(state: Autocast) -> Iterator[None]:
    """Run the block under a state from `autocast_state`, and then restore the earlier one."""

    def apply(state: Autocast) -> None:
        for device, (is_enabled, dtype) in state.items():
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)

    before = autocast_state()
    apply(state)
    try:
        yield
    finally:
        apply(before)
