"""Makes each kernel tune once for the fleet: a known winner is adopted, and a new one saved.

Left alone, Inductor saves before tuning has ended, and on some releases tunes again on a hit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kcache_remote import Cache, Call, PerCache
from kcache_triton.api import KERNEL

from .best_configs import key_of_tuner, unbundled
from .find_winner import IDENTITY, is_refined, winners

_MODULE = "torch._inductor.runtime.triton_heuristics"

_saved: PerCache[set[tuple[str, str]]] = PerCache(set)
"""The identities whose winners this process has saved."""


@winners.wraps(
    f"{_MODULE}:CachingAutotuner.recheck_autotune_cache", "self", "reload_kernel_from_src"
)
def _adopt_in_cached_graph(call: Call) -> Any:
    """Give a cached graph's kernel this host's file path, and its stored winner if there is one.

    Such kernels were pickled before they were tuned, with the writer's paths.
    """
    from torch._inductor.codecache import get_path

    tuner = call["self"]
    if IDENTITY not in tuner.inductor_meta:
        return call.proceed()
    tuner.filename = get_path(tuner.kernel_hash, "py")[2]
    _keep_known_winner(tuner, call["reload_kernel_from_src"])
    return None


def _keep_known_winner(tuner: Any, reload_kernel: Any) -> bool:
    """Look the kernel up again, and on a hit keep only the winner's binary. True if it did."""
    from torch._inductor.runtime import triton_heuristics as heuristics

    built = {heuristics.triton_config_to_hashable(r.config): r for r in tuner.compile_results}
    (config, *_), tuning, tuner.autotune_cache_info = heuristics.check_autotune_cache(
        [result.config for result in tuner.compile_results], tuner.filename, tuner.inductor_meta
    )
    tuner.save_cache_hook = tuning and tuning.save
    if tuner.autotune_cache_info.get("autotune_cache_state") != "hit":
        return False
    if (result := built.get(heuristics.triton_config_to_hashable(config))) is None:
        if tuner.fn.fn is None:
            tuner.fn = reload_kernel().fn
        try:
            result = tuner._precompile_config(config)
        except Exception as error:
            _note_failed_winner(tuner, error)
            return False
    result.config.found_by_coordesc = getattr(config, "found_by_coordesc", False)
    tuner.compile_results = [result]
    return True


@winners.wraps(f"{_MODULE}:CachingAutotuner._precompile_worker", "self")
def _build_candidates(call: Call) -> Any:
    """Build the kernel's configs. If a stored winner does not build, build all its candidates."""
    tuner = call["self"]
    try:
        return call.proceed()
    except Exception as error:
        if "kcache_best" not in (tuner.autotune_cache_info or {}):
            raise
        _note_failed_winner(tuner, error)
    tuner.configs = tuner.save_cache_hook.__self__.kcache_candidates
    for config in tuner.configs if "XBLOCK" not in tuner.fn.arg_names else ():
        config.kwargs.pop("XBLOCK", None)
    return call.proceed()


def _note_failed_winner(tuner: Any, error: Exception) -> None:
    """Turn the hit into a miss, and note the error with which its stored winner failed to build.

    `_save` rejects that entry once another config has won, in whichever process that happens.
    """
    tuner.autotune_cache_info = {"autotune_cache_state": "miss", "kcache_doubt": repr(error)[:200]}


def _adopt_from_twin(cache: Cache, tuner: Any) -> bool:
    """Adopt the winner that this process saved for an equal kernel. Returns whether it did.

    A graph's kernels are all loaded before any is tuned, and some differ only in name.
    """
    if tuner.inductor_meta.get(IDENTITY) not in _saved(cache):
        return False
    if not _keep_known_winner(tuner, getattr(tuner, "_reload_kernel", None)):
        return False
    (result,) = tuner.compile_results
    tuner.launchers = [launcher for launcher in tuner.launchers if launcher.config is result.config]
    tuner._make_launchers()
    _settle_on_hit(cache, tuner)
    return True


@winners.wraps(f"{_MODULE}:CachingAutotuner._dynamic_scale_rblock", "self")
def _settle_without_timing(call: Call) -> Any:
    """Let Inductor add reduction configs unless a winner is stored, and save a lone config as best.

    Inductor calls this once a kernel's launchers exist. A config still to be refined is not saved.
    """
    tuner = call["self"]
    if _settle_on_hit(call.cache, tuner):
        return None
    in_graph_entry = len(tuner.launchers)
    result = call.proceed()
    unbundled(call.cache).update(
        launcher.cache_hash for launcher in tuner.launchers[in_graph_entry:]
    )
    if len(tuner.launchers) == 1 and not _will_be_refined(tuner):
        _save(call.cache, tuner, tuner.launchers[0])
    return result


@winners.wraps(f"{_MODULE}:CachingAutotuner.autotune_to_one_config", "self")
def _time_configs(call: Call) -> Any:
    """Adopt an equal kernel's winner, or else time the configs while uploads are paused.

    The quickest is saved, unless a later stage will refine it.
    """
    tuner = call["self"]
    if _adopt_from_twin(call.cache, tuner):
        return None
    with _without_saving(tuner), call.cache.uploads.paused():
        result = call.proceed()
    if not _will_be_refined(tuner):
        _save(call.cache, tuner, tuner.launchers[0])
    return result


@winners.wraps(f"{_MODULE}:CachingAutotuner._coordinate_descent_tuning", "self")
def _refine(call: Call) -> Any:
    """Adopt an equal kernel's winner, or else run coordinate descent and save its winner."""
    tuner, started = call["self"], call.cache.clock.monotonic()
    if _adopt_from_twin(call.cache, tuner):
        return tuner.launchers[0]
    with _without_saving(tuner), call.cache.uploads.paused(), call.cache.lookups.sweep(KERNEL):
        launcher = call.proceed()
    nanoseconds = int((call.cache.clock.monotonic() - started) * 1e9)
    _save(call.cache, tuner, launcher, nanoseconds, found_by_coordesc=True)
    return launcher


def _will_be_refined(tuner: Any) -> bool:
    """Whether coordinate descent or a combo kernel's tuning is still to come for this kernel."""
    if tuner.inductor_meta.get("combo_tuning_groups"):  # Inductor saves that stage's winner
        return True
    is_pinned = tuner.deterministic_mode and tuner.heuristic_type.name != "POINTWISE"
    is_pinned = is_pinned or not getattr(tuner, "_should_coordesc_tune", True)
    return is_refined(tuner.inductor_meta, tuner.heuristic_type.name) and not is_pinned


@contextmanager
def _without_saving(tuner: Any) -> Iterator[None]:
    """Keep Inductor from saving the kernel's best config inside the block."""
    save, tuner.save_cache_hook = tuner.save_cache_hook, None
    try:
        yield
    finally:
        tuner.save_cache_hook = save


def _save(
    cache: Cache,
    tuner: Any,
    launcher: Any,
    nanoseconds: int = 0,
    *,
    found_by_coordesc: bool = False,
) -> None:
    """Save a launcher's config as the kernel's best, after rejecting a stored winner that failed.

    `nanoseconds` is added to the tuning time that Inductor measured.
    """
    if tuner.save_cache_hook:
        build_error = (tuner.autotune_cache_info or {}).get("kcache_doubt")
        if build_error and (key := key_of_tuner(tuner)):
            cache.reject(key, build_error)
        if identity := tuner.inductor_meta.get(IDENTITY):
            _saved(cache).add(identity)
        tuner.save_cache_hook(
            launcher.config,
            tuner.autotune_time_taken_ns + nanoseconds,
            found_by_coordesc=found_by_coordesc,
            triton_cache_hash=launcher.cache_hash,
        )


def _settle_on_hit(cache: Cache, tuner: Any) -> bool:
    """If the kernel's launcher is a stored winner, stop further tuning. Returns whether it is.

    The winner is also written to this host's `.best_config` file.
    """
    if not (best := (tuner.autotune_cache_info or {}).get("kcache_best")):
        return False
    # Marked only now, since pickling a config, as a compile worker does, drops such marks.
    launcher = tuner.launchers[0]
    launcher.config.found_by_coordesc = best.get("found_by_coordesc", False)
    launcher.config.found_by_combo_autotune = True
    # Triton's hash covers the kernel's name, so the writer's hash would lead nowhere here.
    with cache.faults.catch("write a best config"):
        if local_cache := tuner.save_cache_hook.__self__.local_cache:
            disk, path = local_cache
            if disk.get(path) != (own := best | {"triton_cache_hash": launcher.cache_hash}):
                disk.put(path, own)
    return True
