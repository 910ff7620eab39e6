"""A model's first call: it looks on this host, then in the fleet, and only then compiles."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch._dynamo.convert_frame import _get_frame

from kcache_inductor.api import Watch, gathering
from kcache_remote import Call, Entry, Key, UncertainError, pack_folder, scoped, unpack_folder
from kcache_traces.checking import without_collections
from kcache_traces.writing.recording import Recording

from . import artifacts, pieces
from .artifacts import MANIFEST_FILE
from .keys import ModelKey, key_of
from .kinds import MANIFEST, MODEL
from .traces.captures import on_trace
from .traces.manifest import Manifest


class Start:
    """Gets one model its compiled function.

    An entry's variant is the digest of its manifest. That is a small entry of its own too, so a pod
    downloads only the artifact that suits it.
    """

    _key: ModelKey

    def __init__(self, call: Call, root: Path, load_vllm_s_own: Callable[[], Any]) -> None:
        """`call` is that of the compile. Artifacts are kept under `root`."""
        self._call, self._cache, self._model = call, call.cache, call["self"]
        self._root, self._load_vllm_s_own = root, load_vllm_s_own
        self._differences: dict[str, str] = {}
        self._manifest: Manifest | None = None
        self._made: Path | None = None
        self._links: list[Key] = []

    def run(self) -> Any:
        """Return the compiled function. Without a key, vLLM does as it would without kcache."""
        cache, name = self._cache, f"{type(self._model).__name__}.forward"
        with cache.events.compiling(name):
            with cache.events.bypass_on_error(MODEL, "derive a vLLM model's key") as bypass:
                self._forward = self._model.forward.__func__
                given = self._call["args"], self._call["kwargs"]
                self._frame = _get_frame(self._model.forward, *given)
                self._key = key_of(self._model, self._frame)
            if bypass.reason:
                return self._load_vllm_s_own_file() or self._call.proceed()
            key = replace(cache.key(MODEL, self._key.parts), details=self._details)
            self._root /= key.digest
            if cache.events.wants_verifying():  # which its graphs' lookups then take part in
                return self._build()
            if function := self._load_kept(key):
                return function
            if not artifacts.can_write_in(self._root):  # as in an image, where a compile may fail
                cache.events.bypass(MODEL, "VLLM_CACHE_ROOT cannot be written")
                return self._load_vllm_s_own_file() or self._call.proceed()
            return cache.memoize(
                MODEL,
                key=self._key.parts,
                details=self._details,
                accept=self._suits,
                load=self._load_fetched,
                build=self._build,
                save=lambda _: self._entry_of(self._made) if self._made else None,
                name=name,
            )

    def _details(self) -> dict[str, dict[str, str]]:
        return self._key.details | {"differences": self._differences}

    def _holds(self, manifest: Manifest) -> bool:
        """Whether all is as the manifest has it. If not, note what differs for `kcache explain`."""
        with without_collections():
            if cause := manifest.difference(self._frame):
                self._differences[cause] = "differs"
        return not cause

    def _suits(self, variant: str) -> bool:
        """Whether the store has a variant's manifest, and that holds."""
        entry = self._cache.get(self._key_of_manifest(variant))
        return entry is not None and self._holds(Manifest.from_bytes(entry.files[MANIFEST_FILE]))

    def _key_of_manifest(self, variant: str) -> Key:
        return self._cache.key(MANIFEST, {"digest": variant})

    def _load_kept(self, key: Key) -> Any:
        """Load an artifact that this host has made or fetched before, and share it. Else None."""
        for folder in artifacts.kept_in(self._root):
            function = None
            with self._cache.faults.catch("load a compiled model from vLLM's folder"):
                manifest = Manifest.from_bytes((folder / MANIFEST_FILE).read_bytes())
                if not self._holds(manifest):
                    continue
                with gathering(self._cache) as self._links:
                    function = artifacts.load(self._model, folder)
            if function is None:
                shutil.rmtree(folder, ignore_errors=True)
                continue
            if manifest.doubt:
                self._cache.events.bypass(MODEL, manifest.doubt)
            else:
                self._share(key, folder)
            return function
        return None

    def _share(self, key: Key, folder: Path) -> None:
        """Count a hit on this host's disk, and send its two entries if the store lacks them."""
        self._cache.share(self._key_of_manifest(folder.name), lambda: _manifest_entry(folder))
        self._cache.share(key, lambda: self._packed(folder), variant=folder.name)

    def _load_fetched(self, entry: Entry) -> Any:
        """Unpack a verified entry, load it, and keep it for this host's next start."""
        draft = unpack_folder(entry, artifacts.new_draft(self._root))
        try:
            function = artifacts.load(self._model, draft)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        artifacts.finish(draft)
        return function

    def _load_vllm_s_own_file(self) -> Any:
        """Load the file that vLLM itself keeps, or return None."""
        from vllm.compilation.counter import compilation_counter

        if function := self._load_vllm_s_own():
            self._model.was_aot_compile_fn_loaded_from_disk = True
            compilation_counter.num_aot_compiles -= 1
        return function

    def _build(self) -> Any:
        """Compile the model, and keep its artifact with the manifest of what the compile read."""
        from vllm import envs

        if envs.VLLM_FORCE_AOT_LOAD:  # which forbids a compile
            return self._load_vllm_s_own_file()
        draft, watch = artifacts.new_draft(self._root), Watch()
        try:
            watch.start(self._key.unknown)
            with (
                scoped(pieces.in_use, draft),
                scoped(on_trace, self._note_trace),
                gathering(self._cache) as self._links,
            ):
                function = self._call.proceed()
            watch.stop()
            with self._cache.events.bypass_on_error(MODEL, "keep a compiled vLLM model"):
                self._keep(function, draft, watch.reached())
        finally:
            watch.stop()
            shutil.rmtree(draft, ignore_errors=True)
        return function

    def _note_trace(self, recording: Recording, capture: Any) -> None:
        self._manifest = Manifest.of(self._frame, recording, capture, self._key.gpus)

    def _keep(self, function: Any, draft: Path, doubt: str) -> None:
        """Finish the artifact's folder. Raises `UncertainError` if it must not be shared."""
        if (manifest := self._manifest) is None:
            raise UncertainError("what its trace read is not known")
        manifest.doubt = manifest.doubt or doubt or artifacts.doubt_of_data(self._forward)
        artifacts.save(self._model, function, draft)
        (draft / MANIFEST_FILE).write_bytes(manifest.to_bytes())
        folder = artifacts.finish(draft)
        if manifest.doubt:
            raise UncertainError(manifest.doubt)
        self._made = folder

    def _entry_of(self, folder: Path) -> Entry:
        """Store a new artifact's manifest, and return the artifact's own entry."""
        self._cache.put(self._key_of_manifest(folder.name), _manifest_entry(folder))
        return self._packed(folder)

    def _packed(self, folder: Path) -> Entry:
        return replace(pack_folder(folder), variant=folder.name, links=self._links)


def _manifest_entry(folder: Path) -> Entry:
    return Entry({MANIFEST_FILE: (folder / MANIFEST_FILE).read_bytes()})
