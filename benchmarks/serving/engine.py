"""Starts vLLM's engine on a small model with random weights, and generates a few tokens.

    engine.py FAMILY LAYERS [piecewise]

With `piecewise` a CPU engine compiles as a GPU's does, where it would else use plain Inductor.
"""

import gc
import sys
import time
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[2] / "integration_tests" / "programs"))

import vllm  # isort: skip  (it sets variables that Inductor reads as it is imported)
import observed
import transformers
from torch._dynamo.symbolic_convert import InstructionTranslator
from vllm.compilation import decorators
from vllm.config import CompilationMode

first_call: list[float] = []


def save_model(family: str, layers: int) -> str:
    sizes = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 1024}
    sizes |= {"num_hidden_layers": layers, "num_attention_heads": 4, "num_key_value_heads": 2}
    transformers.set_seed(0)
    model = getattr(transformers, f"{family}ForCausalLM")
    model(model.config_class(**sizes)).bfloat16().save_pretrained(folder := Path.home() / "model")
    return str(folder)


def compile_piecewise() -> None:
    """Undo what the CPU platform does to the mode, and drop the pass that needs CUDA's ops."""
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config.__func__

    def update_but_keep_mode(platform: Any, config: Any) -> None:
        update(platform, config)
        config.compilation_config.mode = CompilationMode.VLLM_COMPILE
        config.compilation_config.compile_sizes = []

    CpuPlatform.check_and_update_config = classmethod(update_but_keep_mode)
    FixFunctionalizationPass.__call__ = lambda self, graph: None


def time_first_call() -> None:
    """Time the model from vLLM's look for its artifact to the end of its first run."""
    look, run = decorators._try_load_aot_compiled_fn, decorators.monitor_profiling_run

    def timed_look(*arguments: Any) -> Any:
        first_call.append(time.perf_counter())
        return look(*arguments)

    @decorators.contextlib.contextmanager
    def timed_run(**options: Any) -> Any:
        with run(**options):
            yield
        first_call.append(time.perf_counter())

    decorators._try_load_aot_compiled_fn, decorators.monitor_profiling_run = timed_look, timed_run


def main() -> None:
    gc.enable()
    family, layers, *words = sys.argv[1:]
    observed.count(InstructionTranslator, "run", "traces")
    time_first_call()
    if "piecewise" in words:
        compile_piecewise()
    limits = {"max_model_len": 128, "max_num_batched_tokens": 128, "max_num_seqs": 4}
    limits |= {"kv_cache_memory_bytes": 64 << 20, "gpu_memory_utilization": 0.1}
    executor = {} if "server" in words else {"distributed_executor_backend": "uni"}
    engine = vllm.LLM(
        save_model(family, int(layers)), skip_tokenizer_init=True, **limits, **executor
    )
    greedy = vllm.SamplingParams(temperature=0, max_tokens=16, ignore_eos=True)
    results = engine.generate([{"prompt_token_ids": [5, 6, 7 + n]} for n in range(3)], greedy)
    tokens = [list(each.outputs[0].token_ids) for each in results]
    observed.report(tokens=tokens, seconds=first_call and first_call[1] - first_call[0])


if __name__ == "__main__":
    main()
