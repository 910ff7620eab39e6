"""Digests of what stands behind a custom op inside Inductor: its schema, lowering and kernels."""

import ctypes
import hashlib
import inspect
import sys
from types import FunctionType
from typing import Any

import torch
from torch._library import opaque_object
from torch._library.fake_class_registry import FakeScriptObject
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass

from kcache_remote import UncertainError
from kcache_triton.api import TritonFingerprint

from . import stable_digests

COLLECTIVES = {"_c10d_functional", "_c10d_functional_autograd", "c10d", "c10d_functional"}
COLLECTIVES |= {"_dtensor", "bucketing", "device_mesh", "fsdp", "symm_mem"}
# A namespace that is missing here is treated as custom, which costs time but is never wrong.
_BUILTIN = {"aten", "prim", "prims", "inductor", "debugprims", "rngprims"} | COLLECTIVES
_BUILTIN_IN_CPP = {"quantized", "mkldnn", "mkl", "onednn", "profiler"}
_READS_THE_WORLD = ("torch.distributed", "torch.hub", "torch.serialization")
_VALUE_TYPES = (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, torch.Tag)
_SYMBOL_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MAX_CONSTANT_BYTES = 16 << 20


def namespace_of(target: Any) -> str | None:
    """The namespace of an op or op packet, such as "aten". None for any other target."""
    if isinstance(target, OpOverload):
        return str(target.namespace)
    if isinstance(target, OpOverloadPacket):
        return str(target._qualified_op_name.partition("::")[0])
    return None


def is_custom_op(target: Any) -> bool:
    """Whether the target is an op or op packet that PyTorch itself does not define."""
    if (namespace := namespace_of(target)) in _BUILTIN_IN_CPP:
        return any(op._defined_in_python for op in overloads_of(target))
    return namespace is not None and namespace not in _BUILTIN


def overloads_of(target: Any) -> list[OpOverload]:
    """The overloads of an op packet, or a list of the one op that is given."""
    is_packet = isinstance(target, OpOverloadPacket)
    return [getattr(target, name) for name in target.overloads()] if is_packet else [target]


class TorchFingerprint(TritonFingerprint):
    """A `Fingerprint` that also describes ops, tensors, symbolic numbers and Inductor's state."""

    libraries = TritonFingerprint.libraries | {"sympy"}
    _is_literal = False

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        if isinstance(value, OpOverloadPacket) and is_custom_op(value):
            return "overloads", *overloads_of(value)
        if isinstance(value, OpOverload) and is_custom_op(value):
            return _custom_op(value)
        if isinstance(value, torch.library.CustomOpDef):
            return "custom op", value._opoverload
        if isinstance(value, (OpOverload, OpOverloadPacket, HigherOrderOperator, *_VALUE_TYPES)):
            return f"{type(value).__name__} {value}"
        if isinstance(value, _SYMBOL_TYPES):
            return f"symbol {value}"
        if kind := _hoisted_class(value):
            return f"any {kind.__module__}.{kind.__qualname__}"
        if isinstance(value, FakeTensor):
            return layout_of(value)
        if is_traceable_wrapper_subclass(value):
            outline, inner = flattened(value)
            return outline, *inner
        if isinstance(value, torch.Tensor):
            return layout_of(value), _content_digest(value)
        if value is torch.ops or isinstance(value, torch._ops._OpNamespace):
            raise UncertainError("code finds an op by a computed name")
        if _is_inductor_state(value):
            return "inductor"
        return super().describe(value)

    def reads(self, function: FunctionType) -> tuple[tuple[str, Any], ...]:
        code = function.__code__
        if "torch" in code.co_varnames + code.co_cellvars and "ops" in code.co_names:
            raise UncertainError("code finds an op through an import of its own")
        return super().reads(function)

    def remembered(self, memoized: Any) -> str | tuple[Any, ...]:
        """A digest of an `lru_cache`'s contents, without what compiles have put there.

        A host that hits runs no compile, and so does not have those results.
        """
        if self._is_literal:
            return super().remembered(memoized)
        return stable_digests.digest(memoized, type(self)._literal_digest)

    @classmethod
    def _literal_digest(cls, value: Any) -> str:
        """Digest a value with its `lru_cache` contents as they are now, whatever filled them."""
        fingerprint = cls()
        fingerprint._is_literal = True
        return fingerprint.digest(value)

    def is_known(self, module: str | None) -> bool:
        return super().is_known(module) and not (module or "").startswith(_READS_THE_WORLD)

    def is_namespace(self, value: Any) -> bool:
        return super().is_namespace(value) or isinstance(value, OpOverloadPacket)

    def enter(self, namespace: Any) -> None:
        if not isinstance(namespace, OpOverloadPacket):
            super().enter(namespace)


class _FieldFingerprint(TorchFingerprint):
    """The fingerprint of a tensor subclass's fields, in which classes and functions go by name.

    An entry holds them by name too, and what their code does shows in the calls that are traced.
    A lambda or a closure has no name of its own, so it goes by its code.
    """

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        if isinstance(value, type | FunctionType) and "<" not in value.__qualname__:
            return f"{value.__module__}.{value.__qualname__}"
        return super().describe(value)


def inner_tensors(tensor: Any) -> list[Any]:
    """The tensors that a wrapper subclass wraps."""
    return [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]


def flattened(tensor: Any) -> tuple[str, list[Any]]:
    """A wrapper subclass's class, layout and fields as text, and the tensors that it wraps."""
    names, fields = tensor.__tensor_flatten__()
    outline = type(tensor), layout_of(tensor), tensor.requires_grad, tuple(names), fields
    return _FieldFingerprint().text(outline), [getattr(tensor, name) for name in names]


def layout_of(tensor: torch.Tensor) -> str:
    """A tensor's dtype, device, shape, strides and offset, as text. Raises if sparse or nested."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise UncertainError("outside code takes or gives a sparse or nested tensor")
    shape = f"{tuple(tensor.shape)} {tensor.stride()}+{tensor.storage_offset()}"
    return f"{tensor.dtype} {tensor.device} {shape}"


def triton_launch(arguments: dict[str, Any]) -> tuple[Any, Any]:
    """The Triton kernel and constant arguments that a launch node names by table index."""
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    kernel = kernel_side_table.get_kernel(arguments["kernel_idx"])
    return kernel, kernel_side_table.get_constant_args(arguments["constant_args_idx"])


def _hoisted_class(value: Any) -> type | None:
    """The class of an opaque value that a graph takes as an input and cannot look into, or None.

    vLLM passes each layer's name so, in order that equal layers compile once.
    """
    if not isinstance(value, FakeScriptObject):
        return None
    kind = type(value.real_obj)
    is_hoisted = opaque_object.should_hoist(kind) and not opaque_object.has_members(kind)
    return kind if is_hoisted else None


def _custom_op(op: OpOverload) -> tuple[Any, ...]:
    """Describe a custom op by its schema, tags, side effects, layout constraint and lowerings."""
    from torch._higher_order_ops.effects import has_effects
    from torch._inductor import lowering
    from torch._library.utils import get_layout_constraint_tag

    rule, layout = lowering.lowerings.get(op), lowering.maybe_layout_constraints(op)
    # The first compile registers a plain call for an op without a lowering. Both must digest alike.
    if rule is None and op.name().partition(".")[0] not in lowering.FALLBACK_ALLOW_LIST:
        layout = lowering.tag_to_layout_constraint(get_layout_constraint_tag(op, with_default=True))
    elif getattr(rule, "_is_fallback_handler", False) and _op_called_by(rule) is op:
        rule = None
    is_kept = has_effects(op), op in torch.fx.node._side_effectful_functions
    user_rule = getattr(lowering, "user_lowerings", {}).get(op)
    return str(op._schema), tuple(sorted(map(str, op.tags))), is_kept, layout, rule, user_rule


def _op_called_by(fallback: Any) -> Any:
    """The op that one of Inductor's fallback lowerings calls."""
    return inspect.getclosurevars(inspect.unwrap(fallback)).nonlocals.get("kernel")


def _is_inductor_state(value: Any) -> bool:
    """Whether the value is Inductor's table of lowerings, or a virtualized handle such as `V`.

    A lowering may use these, since the ops that it looks up in them are digested separately.
    """
    lowering = sys.modules.get("torch._inductor.lowering")
    is_table = lowering is not None and value is lowering.lowerings
    return is_table or type(value).__module__ == "torch._inductor.virtualized"


def _content_digest(tensor: torch.Tensor) -> str:
    """A digest of a real tensor's values. Raises for a subclass, a meta tensor or a large one."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta:
        raise UncertainError(f"outside code reads a {type(tensor).__name__}")
    if tensor.nbytes > _MAX_CONSTANT_BYTES:
        raise UncertainError("outside code reads a large tensor that is not one of its arguments")
    with _disable_current_modes():
        values = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return hashlib.sha256(ctypes.string_at(values.data_ptr(), values.nbytes)).hexdigest()
