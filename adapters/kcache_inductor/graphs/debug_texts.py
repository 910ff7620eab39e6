"""Leaves out of a graph's entry what PyTorch adds for its logs.

That includes a script to reproduce the compile, which holds the value of every variable with
TORCH, DYNAMO, INDUCTOR or TRITON in its name.
"""

from typing import Any

from kcache_remote import Call, Hook

_OUTPUT = "torch._inductor.output_code:CompiledFxGraph"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
_AOT_DEBUG_FIELDS = (
    *("aot_joint_graph_str", "aot_forward_graph_str", "aot_backward_graph_str"),
    "min_cut_info_str",
)

debug_texts = Hook("inductor.debug-texts", "keeps the writer's environment out of graph entries")
debug_texts.needs(f"{_OUTPUT}.runnable_graph_str")
debug_texts.needs(f"{_OUTPUT}.inductor_post_grad_graph_str")
debug_texts.needs("torch._inductor.output_code:OutputCode._fx_graph_cache_debug_lines")


@debug_texts.wraps(f"{_OUTPUT}.prepare_for_serialization", "self")
def _strip_fx_graph(call: Call) -> Any:
    """Empty an FX graph's debug texts. PyTorch calls this on the copy that it will pickle."""
    graph = call["self"]
    graph.runnable_graph_str = graph.inductor_post_grad_graph_str = ""
    graph._fx_graph_cache_debug_lines = []
    return call.proceed()


@debug_texts.wraps(f"{_AUTOGRAD_CACHE}:AOTAutogradCache.save", "entry")
def _strip_aot_entry(call: Call) -> Any:
    """Empty an AOTAutograd entry's debug texts and those of its FX keys, and then save it."""
    entry = call["entry"]
    vars(entry).update(dict.fromkeys(vars(entry).keys() & _AOT_DEBUG_FIELDS))
    for half in (entry.compiled_fw, entry.compiled_bw):
        if key_and_lines := getattr(half, "fx_graph_cache_info", None):
            half.fx_graph_cache_info = key_and_lines[0], []
    return call.proceed()
