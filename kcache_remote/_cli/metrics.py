"""`kcache metrics`: prints, serves or writes the statistics for Prometheus."""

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
from prometheus_client.registry import Collector

from .._base.errors import KcacheError, StoreError
from .._config.settings import Settings
from .._config.variables import events_directory
from .._views.prometheus import Metrics, Unreadable, host_totals
from ._scope import Fleet, fleet_stats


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
        read = partial(host_totals, events_directory(os.environ))
    if listen:
        _serve(_registry(Metrics(read)), listen)
        return
    try:
        counts = read()
    except (StoreError, OSError):
        if output:  # or the last good file would go on saying that all is well
            _write(_registry(Unreadable()), output)
        raise
    registry = _registry(Metrics(lambda: counts))
    if output:
        _write(registry, output)
    else:
        sys.stdout.buffer.write(generate_latest(registry))


def _registry(collector: Collector) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(collector)
    return registry


def _write(registry: CollectorRegistry, path: Path) -> None:
    """Replace a file with the metrics, for node_exporter's textfile collector."""
    try:
        path.expanduser().parent.mkdir(parents=True, exist_ok=True)
        write_to_textfile(str(path.expanduser().absolute()), registry)
    except OSError as error:
        raise KcacheError(f"cannot write {path} ({error.strerror}). Choose another path.") from None


def _serve(registry: CollectorRegistry, address: str) -> None:
    """Serve the metrics over HTTP at [HOST:]PORT until the process is stopped."""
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
