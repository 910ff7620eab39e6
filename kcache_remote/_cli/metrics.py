import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from prometheus_client import (
    CollectorRegistry,
    generate_latest,
    start_http_server,
    write_to_textfile,
)

from .._errors import KcacheError
from .._metrics import Metrics, host_totals
from .._settings import DIR, Settings
from .scope import Fleet, fleet_stats


def metrics(
    fleet: Fleet = False,
    listen: Annotated[
        str,
        typer.Option(metavar="[HOST:]PORT", help="Serve them. The host is 127.0.0.1 if left out."),
    ] = "",
    output: Annotated[
        Path | None, typer.Option(help="Replace this file, for node_exporter's textfile collector.")
    ] = None,
) -> None:
    """Print this host's or the fleet's Prometheus metrics, serve them, or write them to a file."""
    if listen and output:
        raise KcacheError("--listen and --output exclude each other. Choose one.")
    if fleet:
        read = fleet_stats(Settings.read(os.environ)).totals
    else:
        read = partial(host_totals, DIR.read(os.environ))
    registry = CollectorRegistry()
    if listen:
        registry.register(Metrics(read))
        _serve(registry, listen)
        return
    counts = read()  # a failure is the command's, and leaves the file as it was
    registry.register(Metrics(lambda: counts))
    if output:
        output.expanduser().parent.mkdir(parents=True, exist_ok=True)
        write_to_textfile(str(output.expanduser()), registry)
    else:
        sys.stdout.buffer.write(generate_latest(registry))


def _serve(registry: CollectorRegistry, address: str) -> None:
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?(\d{1,5})", address.strip())
    if match is None or int(match[2]) > 65535:
        raise KcacheError(f"{address!r} is not an address. Write it like 9464 or 0.0.0.0:9464.")
    host = match[1] or "127.0.0.1"
    try:
        server, thread = start_http_server(int(match[2]), host, registry)
    except OSError as error:
        raise KcacheError(
            f"cannot listen on {address} ({error.strerror}). Choose another."
        ) from None
    print(f"Serving /metrics on {host}, port {server.server_port}.", flush=True)
    thread.join()
