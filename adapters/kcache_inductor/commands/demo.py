"""The program behind `kcache demo`: a training step of a small GPT, in plain PyTorch."""

import json
import os
import tempfile
import time

import torch
from torch import nn

WORDS, WIDTH, LENGTH = 1024, 128, 64


class Gpt(nn.Module):  # type: ignore[misc]
    """A two-layer language model."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH))
        block = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True)
        self.blocks = nn.TransformerEncoder(block, num_layers=2)
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each next token."""
        hidden = self.blocks(self.words(tokens[:, :-1]) + self.places, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), tokens[:, 1:].flatten())


def main() -> None:
    """Compile one step with empty disk caches, check it against eager, and print its time."""
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ.pop(name, None)
    # `kcache demo` gives each host a new temporary folder.
    os.environ["TRITON_HOME"] = tempfile.gettempdir()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = Gpt().to(device)
    tokens = torch.randint(WORDS, (4, LENGTH + 1), device=device)
    mask = nn.Transformer.generate_square_subsequent_mask(LENGTH, device=device)

    def step(forward: nn.Module) -> list[torch.Tensor]:
        loss = forward(tokens, mask)
        return [loss.cpu(), *(grad.cpu() for grad in torch.autograd.grad(loss, [model.places]))]

    expected = step(model)
    started = time.perf_counter()
    actual = step(torch.compile(model))
    seconds = time.perf_counter() - started
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
    print(json.dumps({"seconds": seconds, "device": device}))


if __name__ == "__main__":
    main()
