"""Has Triton's install hashed on another core, while PyTorch imports its compiler and traces."""

from typing import Any

from kcache_remote import Call, Hook
from kcache_triton.api import head_start, start_hashing

triton_digest = Hook(
    "inductor.triton-digest", "hashes Triton's install beside the tracing", requires=(head_start,)
)


@triton_digest.wraps("torch._dynamo.eval_frame:get_compiler_fn", "compiler_fn")
def _start_hashing_triton(call: Call) -> Any:
    """Start hashing Triton's install on another thread when the backend is Inductor."""
    if getattr(call["compiler_fn"], "compiler_name", None) == "inductor":
        start_hashing()
    return call.proceed()
