"""`kcache ls`: lists the store's entries."""

from rich.filesize import decimal

from .._admin.inventory import inventory, open_tiers
from .._format.selection import Selection
from ._options import AsJson, read_settings, with_filters
from ._output import Output, entries


@with_filters
def ls(selection: Selection, as_json: AsJson = False) -> None:
    """List the entries in the store, and who wrote each."""
    store, size = open_tiers(read_settings()).store, 0
    with Output(as_json) as output:
        for stored in output.track(inventory(store, selection), "Listing"):
            output.entry(stored)
            size += stored.size
    summary = f"{entries(output.count)} of {decimal(size)} in the namespace {store.namespace}."
    output.finish({"count": output.count, "bytes": size}, summary)
