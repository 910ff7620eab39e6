"""`kcache keygen`: makes a signing key."""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from .._base.files import absolute_path
from .._config.key_files import public_path_of, write_key_pair


def keygen(path: Annotated[Path, typer.Argument(help="Where the private key goes.")]) -> None:
    """Make a signing key: PATH for hosts that write, PATH.pub for every host to trust."""
    path = Path(absolute_path(str(path)))
    key = write_key_pair(path)
    print(f"Made the key {key.public.fingerprint}.")
    print(f"Hosts that write:  export KCACHE_SIGNING_KEY={quote(str(path))}")
    print(f"Every host:        export KCACHE_TRUSTED_KEYS={quote(str(public_path_of(path)))}")
