"""Checks that a stored frame fits this one, and that its graph fits this process."""

from kcache_inductor.api import Needs
from kcache_traces import checking
from kcache_traces.checking import MismatchError, Scope
from kcache_traces.read_set import Reads
from kcache_traces.reads import files

from .. import attention
from ..entry import Host, files_in
from ..frame import Frame


def check(frame: Frame, reads: Reads, host: Host, variant: str) -> Scope:
    """Raise `MismatchError` at the first difference. Otherwise return the walked globals."""
    scope = checking.check(frame, reads)
    try:
        needs = Needs(*host.needs)
        if host.settles_attention and needs.gpus:
            attention.settle(needs.gpus[0])
        held = frame.surroundings(needs)
    except Exception as error:
        raise MismatchError(f"this process cannot be compared with the writer: {error}") from None
    if cause := files.changed(files_in(variant), must_be_imported=True):
        raise MismatchError(cause)
    checking.compare(held, host.surroundings)
    return scope
