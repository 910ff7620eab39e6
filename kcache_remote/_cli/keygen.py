from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from .._format.signing import SigningKey, public_path_of
from .._stores.store import absolute_path


def keygen(path: Annotated[Path, typer.Argument(help="Where the private key goes.")]) -> None:
    """Make a signing key: PATH for hosts that write, PATH.pub for hosts that read."""
    path = Path(absolute_path(str(path)))
    key = SigningKey()
    key.save(path)
    print(f"Made the key {key.public.fingerprint}.")
    print(f"Hosts that write:  export KCACHE_SIGNING_KEY={quote(str(path))}")
    print(f"Hosts that read:   export KCACHE_TRUSTED_KEYS={quote(str(public_path_of(path)))}")
