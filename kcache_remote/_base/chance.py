"""Random numbers that leave Python's global generator to the program, which may have seeded it."""

import random
from types import ModuleType

CHANCE = random.SystemRandom()


def spare_global_generator(*modules: ModuleType) -> None:
    """Have these modules of a store's library, which jitter after a fault, draw from `CHANCE`."""
    for module in modules:
        vars(module)["random"] = CHANCE
