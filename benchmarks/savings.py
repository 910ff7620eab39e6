"""Holds `saved_seconds` against the saving that is measured, on five models.

    python -m benchmarks.savings [MODEL ...]

For each model a writer fills an empty store. Then stock PyTorch and a reader each start twice on a
fresh host. The measured saving is the difference in seconds from `torch.compile` to the first
result. Every host compiles on one thread, and precompiles its own headers.
"""

import json
import sys
import tempfile
import time
from pathlib import Path


def causal(name, **sizes):
    import torch
    import transformers

    config = getattr(transformers, f"{name}Config")(vocab_size=512, use_cache=False, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    return model, (torch.randint(512, (2, 32)),)


def bert():
    import torch
    from transformers import BertConfig, BertForMaskedLM

    return BertForMaskedLM(BertConfig(vocab_size=512, **SIZES)), (torch.randint(512, (2, 32)),)


def unet():
    import torch
    from diffusers import UNet2DModel

    model = UNet2DModel(
        sample_size=16,
        block_out_channels=(32, 64),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
    )
    return model, (torch.randn(1, 3, 16, 16), torch.tensor([3]))


SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
MODELS = {
    "llama": lambda: causal("Llama", **SIZES),
    "qwen2": lambda: causal("Qwen2", num_key_value_heads=2, **SIZES),
    "gpt2": lambda: causal("GPT2", n_embd=64, n_layer=2, n_head=4),
    "bert": bert,
    "unet": unet,
}


def start(name):
    import torch

    model, inputs = MODELS[name]()
    model.eval()
    with torch.no_grad():
        began = time.monotonic()
        result = torch.compile(model)(*inputs)[0]
        seconds = time.monotonic() - began
        torch.testing.assert_close(result, model(*inputs)[0], atol=1e-3, rtol=1e-3)
    print(json.dumps(seconds))


def main(names):
    from integration_tests.harness.hosts import Fleet
    from integration_tests.harness.servers import Minio, Redis
    from integration_tests.harness.stores import new_store

    print("| Model | Named | Fresh host: claimed | measured | Second run: claimed | measured |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        fleet = Fleet(folder, shares_headers=False)
        with Minio(folder / "minio") as minio, Redis(folder / "redis") as redis:
            for name in names:
                store = new_store("s3+redis", minio, redis, folder)
                writer, stock, reader = fleet.writer(store), fleet.host(), fleet.reader(store)
                run_on(writer, name)
                listed = writer.kcache("ls", "--json", "--kind", "aot-autograd").stdout
                row = [name, ", ".join({each["name"] for each in json.loads(listed)["entries"]})]
                for _ in ("fresh host", "second run"):
                    without, cached = run_on(stock, name), run_on(reader, name)
                    assert not cached.builds
                    row += [f"{cached.stats.saved_seconds:.1f} s"]
                    row += [f"{without.report - cached.report:.1f} s"]
                print("|", " | ".join(row), "|", flush=True)


def run_on(host, name):
    command = sys.executable, Path(__file__).absolute(), "--start", name
    return host.command(*command, TORCHINDUCTOR_COMPILE_THREADS=1, OMP_NUM_THREADS=1)


if __name__ == "__main__":
    start(sys.argv[2]) if sys.argv[1:2] == ["--start"] else main(sys.argv[1:] or MODELS)
