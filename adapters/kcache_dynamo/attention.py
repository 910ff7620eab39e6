"""The order of attention's back ends, which PyTorch settles at a process's first choice on a GPU.

A trace makes that choice on fake tensors, and graph keys hold the order after it.
"""

from contextlib import suppress

import torch


def order() -> list[int]:
    """The back ends, the most preferred first."""
    return list(torch._C._get_sdp_priority_order())


def settle(device: str) -> None:
    """Have PyTorch choose a back end once, as the trace would have. No kernel runs."""
    heads = torch.empty(1, 1, 8, 8, device=device)
    with suppress(RuntimeError):  # none is fit, which PyTorch finds only after it has ordered them
        torch._fused_sdp_choice(heads, heads, heads)
