"""Dynamo's profile of which sizes change, for programs that set `torch.compiler.config.job_id`."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key

from .host import traits
from .kinds import PROFILE
from .remote_cache import follows_local, interface, provide

_MODULE = "torch._dynamo.pgo"
_FILE = "profile.pickle"

profiles = Hook("inductor.profiles", "shares Dynamo's profiles", requires=(interface,))
profiles.needs("torch._dynamo.config:automatic_dynamic_local_pgo automatic_dynamic_remote_pgo")
profiles.needs(f"{_MODULE}:code_state_path", "cache_key")


@dataclass(frozen=True)
class RemoteProfileCache:
    """Stands in for Dynamo's remote cache of profiles."""

    cache: Cache

    def get(self, key: str) -> Any:
        """The fleet's profile for a job, in the form that Dynamo expects, or None."""
        with self.cache.faults.catch("load a profile"):
            entry = self.cache.get(_key_of(self.cache, key))
            return entry and {"data": base64.b64encode(entry.files[_FILE]).decode()}
        return None

    def put(self, key: str, value: dict[str, str]) -> None:
        """Share a job's profile."""
        with self.cache.faults.catch("store a profile"):
            profile = Entry({_FILE: base64.b64decode(value["data"])})
            self.cache.put(_key_of(self.cache, key), profile)


def _key_of(cache: Cache, job: str) -> Key:
    """The key of a job's profile, for this Python and this torch build."""
    return cache.key(
        PROFILE, {"job": job, "python": traits.python(), "torch": traits.torch_build()}
    )


provide(profiles, "RemoteDynamoPGOCache", lambda cache, _: RemoteProfileCache(cache))


@profiles.wraps(f"{_MODULE}:should_use_remote_dynamo_pgo_cache")
def _switch(call: Call) -> bool:
    """Turn the remote profile cache on wherever the local one is, unless the user has set it."""
    from torch._dynamo import config

    return follows_local(config.automatic_dynamic_remote_pgo, config.automatic_dynamic_local_pgo)


@profiles.wraps(f"{_MODULE}:get_local_code_state", "cache_key")
def _share_local_profile(call: Call) -> Any:
    """Read the profile on this host's disk, and share it if the store lacks one."""
    from torch._dynamo import pgo

    profile, job = call.proceed(), call["cache_key"]
    if profile is not None and pgo.should_use_remote_dynamo_pgo_cache():
        path = Path(pgo.code_state_path(job))
        call.cache.share(_key_of(call.cache, job), lambda: Entry({_FILE: path.read_bytes()}))
    return profile
