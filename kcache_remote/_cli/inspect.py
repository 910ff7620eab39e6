"""`kcache inspect`: shows entries in full, or has an adapter show a kernel."""

from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any

import typer

from .._admin.inventory import EVERYTHING, Stored, inventory, open_tiers
from .._base.errors import KcacheError
from .._format.blobs import unpack
from .._format.links import LINKS_NOTE
from .._format.selection import Selection
from .._tiers.tier import Tier
from .._views.text import printable
from ._options import AsJson, is_key, read_settings, with_filters
from ._output import Output, date, describe, entries

_LONGEST_VALUE = 200


@with_filters
def inspect(
    selection: Selection,
    keys: Annotated[
        list[str] | None,
        typer.Argument(help="Entries' keys, or one kernel's name, or one .best_config file."),
    ] = None,
    extract: Annotated[Path | None, typer.Option(help="Write the files into this folder.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show entries in full: who wrote them, the parts of their keys, and their files.

    For a kernel, show its best config, binary and IRs, from this host's disk or else the store.
    """
    if keys and not all(map(is_key, keys)):
        if len(keys) > 1 or selection != EVERYTHING:
            raise KcacheError("a kernel is inspected alone. Leave out the filters and other keys.")
        _inspect_by_name(keys[0], extract, as_json)
        return
    selection = replace(selection, keys=tuple(key.lower() for key in keys or ()))
    if selection == EVERYTHING:
        raise KcacheError("name a key, a kernel or a filter. `kcache ls` lists the entries.")
    store = open_tiers(read_settings()).store
    with Output(as_json) as output:
        for stored in output.track(inventory(store, selection), "Searching"):
            output.item(fields := _in_full(stored), _text(fields))
            if extract and stored.servable:
                _extract(store, stored, extract)
    if not output.count:
        raise KcacheError(f"no entry matches in the namespace {store.namespace}. See `kcache ls`.")
    output.finish({"count": output.count}, f"{entries(output.count)}.")


def _inspect_by_name(name: str, extract: Path | None, as_json: bool) -> None:
    """Have the first adapter that knows the name show it. The others raise `KcacheError`."""
    problems = []
    for inspector in entry_points(group="kcache.inspectors"):
        try:
            inspector.load()(name, extract, as_json)
            return
        except KcacheError as error:
            problems.append(str(error))
    raise KcacheError(" ".join(problems) or f"{name[:80]!r} is not a key. See `kcache ls`.")


def _in_full(stored: Stored) -> dict[str, Any]:
    """An entry's fields in a listing, plus its variant, key parts, notes, files and blobs."""
    record = stored.record
    return describe(stored) | {
        "variant": record.variant,
        "parts": dict(record.key.parts),
        "notes": dict(record.notes),
        "files": dict(record.files),
        "blobs": {ref.sha256: ref.size for ref in record.blobs},
    }


def _text(fields: dict[str, Any]) -> str:
    """Format an entry's full fields for a terminal, without its links or long notes."""
    notes = {n: text for n, text in fields["notes"].items() if len(text) <= _LONGEST_VALUE}
    notes.pop(LINKS_NOTE, None)
    sections = {
        "status": [" ".join(filter(None, (fields["status"], fields["problem"])))],
        "written": [f"{date(fields['created'])} UTC by {notes.pop('host', '') or 'unknown'}"],
        "signer": [fields["signer"]],
        "saves": [f"{fields['compile_seconds']:.1f} s"],
        "variant": [fields["variant"]],
        "parts": [f"{name}: {text}" for name, text in fields["parts"].items()],
        "notes": [f"{name}: {text}" for name, text in notes.items() if text],
        "files": [f"{size:>11,}  {name}" for name, size in fields["files"].items()],
    }
    lines = [f"{fields['kind']} {fields['key']}, slot {fields['slot']}"]
    for title, values in sections.items():
        for number, value in enumerate(filter(None, values)):
            lines.append(f"  {'' if number else title:8} {printable(value[:_LONGEST_VALUE])}")
    return "\n".join(lines) + "\n"


def _extract(store: Tier, stored: Stored, parent: Path) -> None:
    """Write an entry's files into a folder in `parent` that is named after its key and slot."""
    record = stored.record
    files = unpack(map(store.blob, record.blobs), record.files)
    folder = parent / f"{record.key.digest[:12]}.{stored.slot}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
