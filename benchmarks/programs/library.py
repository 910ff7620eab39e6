"""Programs as their libraries' own guides write them, on small models with random weights.

    library.py NAME LAYERS

Each function sets a program up, and returns the step that gives its first result.
"""

import gc
import hashlib
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[2] / "integration_tests" / "programs"))

import frame_tools
import observed
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

Step = Callable[[], Any]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, VOCABULARY = (512, 4096) if DEVICE == "cuda" else (64, 256)


def decoder(layers: int, family: str = "Llama", **settings: Any) -> Any:
    import transformers

    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "vocab_size": VOCABULARY}
    sizes |= {"num_hidden_layers": layers, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{family}Config")(**sizes, **{"use_cache": False} | settings)
    return getattr(transformers, f"{family}ForCausalLM")(config).to(DEVICE)


def tokens(length: int = 32) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (2, length), device=DEVICE)


def training(model: nn.Module, forward: Any = None) -> Step:
    batch, forward = tokens(), forward or torch.compile(model)

    def step() -> Any:
        loss = forward(input_ids=batch, labels=batch).loss
        loss.backward()
        return loss, [each.grad for each in model.parameters() if each.grad is not None]

    return step


def with_lora(model: nn.Module) -> Any:
    import peft

    settings = {"r": 8, "lora_dropout": 0.05, "init_lora_weights": False}
    return peft.get_peft_model(
        model, peft.LoraConfig(target_modules=["q_proj", "v_proj"], **settings)
    )


def lora(layers: int) -> Step:
    model = decoder(layers)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return training(with_lora(model).train())


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, epsilon: float) -> Any:
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon)
        ctx.save_for_backward(x * scale, weight, scale)
        return x * scale * weight

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        normed, weight, scale = ctx.saved_tensors
        inner = gradient * weight
        along = (inner * normed).mean(-1, keepdim=True)
        return (inner - normed * along) * scale, (gradient * normed).sum((0, 1)), None


def autograd_function(layers: int) -> Step:
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    LlamaRMSNorm.forward = lambda self, x: RMSNorm.apply(x, self.weight, self.variance_epsilon)
    return training(decoder(layers))


def liger(layers: int) -> Step:
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    apply_liger_kernel_to_llama()
    return training(decoder(layers))


def torchao_int8(layers: int) -> Step:
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    quantize_(model := decoder(layers).eval(), Int8DynamicActivationInt8WeightConfig())
    return torch.no_grad()(lambda: torch.compile(model)(tokens()).logits)


def generate(layers: int) -> Step:
    model = decoder(layers, use_cache=True).eval()
    model.generation_config.cache_implementation = "static"
    model.forward = torch.compile(model.forward, fullgraph=True)
    return lambda: model.generate(tokens(8), max_new_tokens=4, do_sample=False, pad_token_id=0)


def diffusers_flux(layers: int) -> Step:
    from diffusers import FluxTransformer2DModel

    sizes = {"attention_head_dim": 16, "num_attention_heads": 2, "axes_dims_rope": (4, 4, 8)}
    sizes |= {"in_channels": 4, "joint_attention_dim": 32, "pooled_projection_dim": 32}
    model = FluxTransformer2DModel(num_layers=layers, num_single_layers=layers, **sizes).to(DEVICE)
    shapes = {"hidden_states": (1, 16, 4), "encoder_hidden_states": (1, 8, 32), "timestep": (1,)}
    shapes |= {"pooled_projections": (1, 32), "img_ids": (16, 3), "txt_ids": (8, 3)}
    inputs = {name: torch.rand(shape, device=DEVICE) for name, shape in shapes.items()}
    model.compile_repeated_blocks(fullgraph=True)
    return torch.no_grad()(lambda: model(**inputs).sample)


def lightning(layers: int) -> Step:
    from lightning import LightningModule, Trainer
    from lightning.fabric.plugins.environments import LightningEnvironment

    class Model(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.decoder = decoder(layers)

        def training_step(self, batch: Any) -> Any:
            self.log("loss", loss := self.decoder(batch, labels=batch).loss)
            return loss

        def validation_step(self, batch: Any) -> None:
            self.log("validation", self.decoder(batch, labels=batch).loss)

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters())

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(devices=1, max_epochs=1, plugins=[LightningEnvironment()], **quiet)
    model, batches = Model(), torch.utils.data.DataLoader(tokens().cpu(), batch_size=2)

    def step() -> Any:
        trainer.fit(torch.compile(model), batches, batches)
        return list(model.parameters())

    return step


def fsdp2(layers: int) -> Step:
    from torch.distributed.fsdp import fully_shard

    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group(
        "nccl" if DEVICE == "cuda" else "gloo",
        store=torch.distributed.HashStore(),
        rank=0,
        world_size=1,
    )
    model = decoder(layers)
    for layer in model.model.layers:
        layer.compile()
        fully_shard(layer)
    step = training(fully_shard(model), model)
    return lambda: [getattr(each, "_local_tensor", each) for each in tree_leaves(step())]


def selective_checkpointing(layers: int) -> Step:
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
    from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts

    def contexts() -> Any:
        counts = {True: 0, False: 0}

        def every_other_matmul(context: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
            counts[context.is_recompute] += (is_matmul := op is torch.ops.aten.mm.default)
            saves = is_matmul and counts[context.is_recompute] % 2
            return CheckpointPolicy.MUST_SAVE if saves else CheckpointPolicy.PREFER_RECOMPUTE

        return create_selective_checkpoint_contexts(every_other_matmul)

    model = decoder(layers, "Qwen2")
    for place, layer in enumerate(model.model.layers):
        model.model.layers[place] = checkpoint_wrapper(layer, context_fn=contexts)
    return training(model)


def qlora(layers: int) -> Step:
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model = with_lora(decoder(layers))
    quantize_(model, Int8WeightOnlyConfig(), lambda _, name: name.endswith("base_layer"))
    return training(model.train())


def mixture_of_experts(layers: int) -> Step:
    model = decoder(layers, "Mixtral", num_local_experts=4).to(torch.bfloat16).eval()
    return torch.no_grad()(lambda: torch.compile(model)(tokens()).logits)


def flex_attention(layers: int) -> Step:
    model = decoder(layers, attn_implementation="flex_attention").eval()
    return torch.no_grad()(lambda: torch.compile(model)(tokens(128)).logits)


def timm_with_optimizer(layers: int) -> Step:
    import timm

    sizes = {"img_size": 32, "depth": layers, "num_classes": 10, "drop_path_rate": 0.1}
    model = timm.create_model("vit_tiny_patch16_224", **sizes).to(DEVICE)
    optimizer = torch.optim.AdamW(model.head.parameters(), lr=torch.tensor(0.01))

    @torch.compile
    def loss_of(images: Any) -> Any:
        with torch.autocast(DEVICE, torch.bfloat16):
            return model(images).float().square().mean()

    def step() -> Any:
        loss_of(torch.randn(2, 3, 32, 32, device=DEVICE)).backward()
        torch.compile(optimizer.step)()
        return model.head.weight

    return step


def bert_without_no_grad(layers: int) -> Step:
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "vocab_size": VOCABULARY}
    model = BertModel(BertConfig(num_hidden_layers=layers, num_attention_heads=4, **sizes))
    return partial(
        lambda model: model(tokens()).pooler_output, torch.compile(model.to(DEVICE).eval())
    )


def main() -> None:
    gc.enable()
    torch.manual_seed(0)
    step = globals()[sys.argv[1]](int(sys.argv[2]))
    torch.zeros(1, device=DEVICE).item()
    started = time.perf_counter()
    results = [each.detach().double().cpu() for each in tree_leaves(step())]
    seconds = time.perf_counter() - started
    bits = hashlib.sha256(b"".join(each.numpy().tobytes() for each in results)).hexdigest()
    observed.report(seconds=seconds, bits=bits, dynamo_traces=frame_tools.traces())


if __name__ == "__main__":
    main()
