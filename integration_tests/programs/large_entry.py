"""Stores or fetches 500 MB that cannot be compressed, and reports its digest and peak memory."""

import hashlib
import json
import os
import re
import sys
from pathlib import Path

from kcache_remote import Cache, Entry, Key, Kind

KEY = Key.of(Kind("test"), {"name": "large"})

cache = Cache.from_environment()
if sys.argv[1] == "put":
    content = os.urandom(500_000_000)
    cache.put(KEY, Entry({"large": content}))
    assert cache.get(KEY).files["large"] == content
    assert cache.flush(600)
else:
    content = cache.get(KEY).files["large"]
peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
print(json.dumps({"digest": hashlib.sha256(content).hexdigest(), "peak": peak}))
