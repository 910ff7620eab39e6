"""Finds the libraries that a link reads, by searching for them as the linker would."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._base.errors import UncertainError
from .plans import values_of

_STATIC_FLAGS = {"-static", "-Bstatic", "-dn", "-non_shared"}
_LARGEST_SCRIPT = 1 << 20


@dataclass(frozen=True)
class Link:
    """One run of a linker, with these arguments, in this folder."""

    arguments: Sequence[str]
    folder: Path
    default_folders: Callable[[], Sequence[str]]
    """Gives the folders that the linker searches after those of its arguments."""

    def libraries(self) -> Iterator[Path]:
        """Yield the files that its `-l` options lead to."""
        for name in values_of(self.arguments, ["-l"]):
            yield from self._search(name)

    def named_in(self, path: Path) -> Iterator[Path]:
        """Yield the files that an input adds if it is a script, as libc.so is."""
        with path.open("rb") as file:
            if (start := file.read(8)) == b"!<thin>\n":
                raise UncertainError("it links a thin archive, whose members no key covers")
            if start.startswith((b"\x7fELF", b"!<arch>")):
                return
            content = (start + file.read(_LARGEST_SCRIPT)).decode(errors="replace")
        script = re.sub(r"(?s)/\*.*?\*/", " ", content)
        if re.search(r"\b(INCLUDE|SEARCH_DIR|STARTUP)\b", script):
            raise UncertainError("it has a linker script that reads what no key covers")
        for listing in re.findall(r"\b(?:GROUP|INPUT)\s*\(((?:[^()]|\([^()]*\))*)\)", script):
            for name in re.findall(r'[^\s(),"]+', listing.replace("AS_NEEDED", "")):
                yield from self._search(name[2:]) if name[:2] == "-l" else self._locate(name, path)

    def _search(self, name: str) -> list[Path]:
        """The file for `-lNAME`. Where part of the link is static, the archive as well."""
        if name.startswith(":"):
            return [self._first(name[1:])]
        shared, archive = f"lib{name}.so", f"lib{name}.a"
        found = [self._first(shared, archive)]
        if _STATIC_FLAGS.intersection(self.arguments):
            found += filter(Path.is_file, (each / archive for each in self._folders()))
        return found

    def _locate(self, name: str, script: Path) -> list[Path]:
        """The files that a name in a script can mean."""
        roots = values_of(self.arguments, ["--sysroot="])
        near = [script.parent / name, self.folder / name, *(Path(f"{r}/{name}") for r in roots)]
        return list(dict.fromkeys(filter(Path.is_file, near))) or [self._first(name)]

    def _first(self, *names: str) -> Path:
        for folder in self._folders():
            for name in names:
                if (folder / name).is_file():
                    return folder / name
        raise UncertainError(f"the library {Path(names[0]).name} is not found")

    def _folders(self) -> Iterator[Path]:
        for folder in values_of(self.arguments, ["-L"]):
            if folder.startswith(("=", "$SYSROOT")):
                raise UncertainError("it looks for libraries under the linker's sysroot")
            yield self.folder / folder
        yield from map(Path, self.default_folders())
