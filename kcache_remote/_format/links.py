"""Lists of the entries that a piece of work needs. They steer prefetching, and nothing else.

links = [KIND "/" DIGEST *(" " KIND "/" DIGEST)]
"""

import re
from collections.abc import Iterable
from itertools import islice

from .key import Key, Kind

LINKS_NOTE = "links"
_MOST = 4096  # a third of a record's cap
_LINK = re.compile(r"([a-z][a-z0-9-]{0,63})/([0-9a-f]{64})")


def encode_links(keys: Iterable[Key]) -> str:
    """Write keys as one text, each key once."""
    return " ".join(islice(dict.fromkeys(f"{key.kind.name}/{key.digest}" for key in keys), _MOST))


def decode_links(text: str) -> list[Key]:
    """Read the keys in a text, skipping anything else. Their kinds have the default policy."""
    return [Key(Kind(link[1]), link[2]) for link in islice(_LINK.finditer(text), _MOST)]
