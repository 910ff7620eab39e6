"""What goes into a key: long texts as digests, and no part that is empty."""

import hashlib
from collections.abc import Mapping

from kcache_remote import UncertainError


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def whole(parts: Mapping[str, str]) -> Mapping[str, str]:
    """The parts of a key. An empty one would let different work share the key, so it is refused."""
    for name, part in parts.items():
        if not (isinstance(part, str) and part.strip()):
            raise UncertainError(f"the part `{name}` of its key is empty")
    return parts
