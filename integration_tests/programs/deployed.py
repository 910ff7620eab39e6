"""A fleet's program. Its arguments are the rows of its input, and words for what else to do."""

import sys

import observed
import torch

from kcache_remote._events import fleet_sender


class Ranker(torch.nn.Module):
    def forward(self, x):
        return (x.sin() * 3).sum(1)


fleet_sender._EXIT_SECONDS = 60  # a loaded machine may need more than the usual
rows, *words = sys.argv[1:]
if "suppress-errors" in words:  # what TORCHDYNAMO_SUPPRESS_ERRORS sets as torch is imported
    torch._dynamo.config.suppress_errors = True
if "bypass" in words:
    torch._inductor.config.post_grad_custom_post_pass = lambda graph: None
if "one-thread" in words:  # as under torchrun
    torch.set_num_threads(1)
model, x = Ranker(), torch.randn(int(rows), 8, requires_grad="no-backward" in words)
torch.testing.assert_close(torch.compile(model)(x), model(x))
observed.report()
