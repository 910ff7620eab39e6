"""Paths as people type them, and files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAFT_PATTERN = r"\.[0-9a-f]{32}\.draft"
"""Matches the name of a draft, such as one that a killed process left behind."""


def absolute_path(text: str) -> str:
    """Expand `~` and variables, and make the path absolute. Links are not followed."""
    return os.path.abspath(os.path.expanduser(os.path.expandvars(text)))  # noqa: PTH100, PTH111


def draft_path(path: Path) -> Path:
    """A new hidden name beside `path`, from which a rename to `path` is atomic."""
    return path.with_name(f".{uuid.uuid4().hex}.draft")


@contextmanager
def draft_file(path: Path) -> Iterator[Path]:
    """Yield a `draft_path`, and remove that file afterwards unless it was renamed."""
    draft = draft_path(path)
    try:
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, text: str) -> None:
    """Replace a file, so that readers see either the old text or the new."""
    with draft_file(path) as draft:
        draft.write_text(text)
        draft.replace(path)
