"""Gives Dynamo a stored frame, with its own guards built on this process's objects."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy
from torch._dynamo import convert_frame, pgo
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.guards import CheckFunctionManager, GuardBuilder
from torch._dynamo.output_graph import OutputGraph, OutputGraphCommon, OutputGraphGuardsState
from torch._dynamo.resume_execution import ContinueExecutionCache
from torch._dynamo.types import ConvertFrameReturn, GuardedCode, wrap_guarded_code
from torch._dynamo.utils import CleanupHook, CleanupManager
from torch._guards import Guard

from kcache_traces.checking import MismatchError, Scope
from kcache_traces.read_set import Reads

from ..entry import Guards, Product
from ..frame import Frame


class Installation:
    """A stored frame on its way into Dynamo. Unless it is finished, leaving the block undoes it."""

    def __init__(self, frame: Frame, reads: Reads, product: Product, scope: Scope) -> None:
        self._frame, self._reads, self._product, self._scope = frame, reads, product, scope
        self._undo = ExitStack()
        self._cleanups: list[Callable[[], None]] = []
        self._guard_manager: Any = None

    def __enter__(self) -> "Installation":
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def build_guards(self) -> None:
        """Build the guards. Raises `MismatchError` if they do not hold, as for other sizes."""
        if (guards := self._product.guards) is None:
            return
        frame = self._frame
        for name in self._reads.imports.keys() - frame.globals.keys():
            frame.globals[name] = self._scope[name]
            self._undo.callback(frame.globals.pop, name)
        for name, recipe in self._reads.installed.items():
            if recipe.kind in ("builtins", "named", "scope"):
                self._install(name, self._scope[name])
        self._guard_manager = manager = _guard_manager(frame, guards)
        if not manager.check(frame.locals):
            failed = manager.check_verbose(frame.locals).verbose_code_parts
            raise MismatchError(f"its guard `{failed[0].partition('#')[0].strip()}` does not hold")

    def finish(self, graph: Any) -> Any:
        """Leave behind all that a trace would have, and return what Dynamo's `_compile` would."""
        frame, product = self._frame, self._product
        if product.code is None:
            result = _skipping(product.actions)
        else:
            self._install_functions(graph)
            name, code = frame.call["compile_id"], self._linked(product.code)
            guarded = GuardedCode(code, self._guard_manager, name, f"Torch-Compiled Region: {name}")
            convert_frame.orig_code_map[code] = frame.code
            convert_frame.output_codes.add(code)
            CleanupManager.instance[code] = self._cleanups
            result = wrap_guarded_code(guarded)
        self._undo.pop_all()
        for step, value in zip(self._reads.steps, self._scope.walk.values, strict=True):
            if step.is_marked:
                vars(value).setdefault("_dynamo_static_input_type", "unguarded")
        if product.profile:
            pgo.get_code_state()[frame.profile_id].automatic_dynamic.update(product.profile)
            pgo.put_code_state()
        return result

    def _linked(self, code: CodeType) -> CodeType:
        """The new bytecode, with the installed code in place of each constant that names it."""
        installed = {name: self._frame.globals[name] for name in self._reads.installed}
        codes = {name: each for name, each in installed.items() if type(each) is CodeType}
        constants = (
            codes.get(each, each) if type(each) is str else each for each in code.co_consts
        )
        return code.replace(co_consts=tuple(constants))

    def _install_functions(self, graph: Any) -> None:
        """Install the graph, and the functions that resume after a graph break."""
        for name, (kind, detail) in self._reads.installed.items():
            if kind == "graph":
                self._install(name, graph)
            elif kind == "resume":  # made anew, since Dynamo needs its metadata to trace it
                self._install_resume(name, ContinueExecutionCache.lookup(self._frame.code, *detail))
            elif kind == "comprehension":  # which has a graph break, and is left to Python
                skip_code(detail)
                self._install_resume(name, detail)

    def _install_resume(self, name: str, code: Any) -> None:
        if install := getattr(OutputGraph, "install_resume_function_global", None):
            output = SimpleNamespace(install_global_unsafe=self._install)
            install(output, name, code, self._frame.globals)
        else:  # torch 2.11, whose bytecode makes the function if it has a closure
            scope = self._frame.globals
            self._install(name, code if code.co_freevars else FunctionType(code, scope, name))

    def _install(self, name: str, value: Any) -> None:
        """Add a global, which Dynamo removes together with the new bytecode."""
        self._cleanups.append(cleanup := CleanupHook.create(self._frame.globals, name, value))
        self._undo.callback(cleanup)


def _guard_manager(frame: Frame, stored: Guards) -> Any:
    """Have Dynamo build every guard that the writer had. Those on ids get this process's."""
    guards = [
        Guard(source, functools.partial(method, **keywords) if keywords else method)
        for source, kind, keywords in stored.guards
        for method in [getattr(GuardBuilder, kind)]
    ]
    state = OutputGraphGuardsState(
        local_scope=frame.locals,
        global_scope=frame.globals,
        torch_function_mode_stack=[],
        guard_on_key_order=set(stored.on_key_order),
        input_source_to_sizes_strides=stored.layouts,
        dual_level=torch.autograd.forward_ad._current_level,
        functorch_layers=[],
        current_device=torch.utils._device.CURRENT_DEVICE,
        global_state_guard=convert_frame.initial_global_state,
        _guards=guards,
        _aotautograd_guards=stored.on_inputs,
        skip_guards_check=True,
        name_of_builtins_dict_key_in_fglobals=stored.builtins,
    )
    output = OutputGraphCommon(state)
    built = CheckFunctionManager(
        frame.code, output, frame.earlier, shape_code_parts=stored.on_sizes
    )
    return built.guard_manager


def _skipping(actions: tuple[int, int] | None) -> Any:
    """What tells Dynamo to leave a frame to Python."""
    if actions is None:
        return ConvertFrameReturn()
    return ConvertFrameReturn(frame_exec_strategy=_FrameExecStrategy(*map(_FrameAction, actions)))
