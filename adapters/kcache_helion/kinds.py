"""The kind of entry that this adapter stores, and the releases that it is tested on."""

from kcache_remote import Kind, Policy, Releases, Wording

HELION = Releases("helion", "1.0", "1.6", is_optional=True)

_WORDS = {
    "arguments": "an argument's type, shape or code",
    "builds": "the Triton or ptxas build",
    "code": "the kernel's code, or a function or value that it reads,",
    "helion": "the Helion build",
    "helion-variables": "one of Helion's variables",
    "search": "the search, or the configs that it chooses from,",
    "settings": "one of the kernel's settings",
    "target": "the GPU target",
    "torch": "the torch build",
    "variables": "one of Triton's variables",
}

CONFIG = Kind(
    "helion-config", Policy.CHOICE, Wording(_WORDS, work=["name"]), disk_cache="HELION_CACHE_DIR"
)
