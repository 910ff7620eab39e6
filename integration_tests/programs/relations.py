"""Random programs whose inputs have equal shapes on two hosts, and lie otherwise in memory.

SEEDS, such as "0-12", says which. A seed decides the program, and with `v` its inputs.
"""

import functools
import os
import random

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS = (
    lambda a, b, k: a.add_(b),
    lambda a, b, k: a[1:].mul_(2).sum() + b,
    lambda a, b, k: a.copy_(b.flip(0)),
    lambda a, b, k: a.diagonal().add_(1) + b,
    lambda a, b, k: a.t_(),
    lambda a, b, k: a.as_strided((2, 2), (1, 2)).add_(1),
    lambda a, b, k: a.as_strided((2, 2), (4, 1), 67) * 2,
    lambda a, b, k: a.unfold(0, 2, 1) * 2,
    lambda a, b, k: a.view(torch.int32) + 1,
    lambda a, b, k: a.view(-1)[2:],
    lambda a, b, k: a.diagonal(1),
    lambda a, b, k: a.unbind(0)[1],
    lambda a, b, k: a * b,
    lambda a, b, k: a.clamp(max=k) + b * k,
    lambda a, b, k: torch.add(a, b, alpha=k),
    lambda a, b, k: a + 1 if k > 20 else a - b,
)


def inputs_for(chance, wants_grad):
    """Two bases, and three inputs that each lie somewhere in one of them.

    With room on both sides: PyTorch does not guard offsets, so a second call may read beside one.
    """
    leaves = [torch.arange(176.0, device=DEVICE).requires_grad_(wants_grad) for _ in range(2)]
    bases, tensors = [leaf * 1 for leaf in leaves], []
    for _ in range(3):
        start = 64 + chance.choice((0, 0, 2, 4, 16, 21, 32))
        view = chance.choice(bases)[start : start + 16].view(4, 4)
        kinds = ("view", "view", "view", "copy", "same", "view" if wants_grad else "no base")
        match chance.choice(kinds):
            case "copy":
                view = (leaves[0] * 1)[start : start + 16].view(4, 4)
            case "same" if tensors:
                view = tensors[-1]
            case "no base":
                view = view.detach()
        tensors.append(view)
    return leaves, bases, tensors


def run(seed, v, undo):
    chance = random.Random(seed)
    steps = [(chance.choice(STEPS), *chance.choices(range(3), k=2)) for _ in range(2)]
    is_dynamic, wants_grad = chance.random() < 0.4, chance.random() < 0.3

    def program(x, y, z, k):
        tensors = x, y, z
        return [step(tensors[a], tensors[b], k) for step, a, b in steps]

    compiled, results = torch.compile(program, dynamic=is_dynamic), []
    chance = random.Random(f"{seed} {v}")
    for _ in range(2):  # the second call finds the guards that a hit has installed
        leaves, bases, tensors = inputs_for(chance, wants_grad)
        try:
            outputs = compiled(*tensors, chance.choice((10.5, 30.5)))
            floating = [each.sum() for each in outputs if each.requires_grad]
            gradients = torch.autograd.grad(floating, leaves, allow_unused=True) if floating else ()
        except Exception as error:  # PyTorch refuses some of these, and must then refuse alike
            results.append(torch.tensor(list(type(error).__name__.encode())))
            continue
        results += [*outputs, *bases, *(each for each in gradients if each is not None)]
        results.append(torch.tensor([each.storage_offset() for each in outputs]))
    return results


first, last = map(int, os.environ.get("SEEDS", "0-12").split("-"))
CASES = {
    f"seed {seed}": (functools.partial(run, seed), dict.fromkeys(("alike", "shares", "traces")))
    for seed in range(first, last)
}
