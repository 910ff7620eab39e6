"""Whatever hosts and operators do in turn, nothing purged is served and nothing in use removed."""

import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from ...harness.site import Site, clock_off_by
from ...programs.client import key_of

DAY = 24 * 3600
UNUSED_DAYS = 30
STORES = st.sampled_from(["one", "two"])
SPELLINGS = st.sampled_from(["", "-link"])
HOSTS = st.sampled_from(["a", "b"])
NAMES = st.sampled_from(["x", "y"])
SKEWS = st.sampled_from([0, 0, -600, 600, -7200, 7200])


@pytest.mark.slow
def test_histories(own_redis, tmp_path, monkeypatch):
    monkeypatch.setattr("kcache_remote._tiers.purges.FRESH_SECONDS", 0)
    monkeypatch.setattr("kcache_remote._admin.gc._SETTLE_SECONDS", 0)
    monkeypatch.setattr("kcache_remote._write.queue._THREADS", 1)
    seen = set()

    class History(RuleBasedStateMachine):
        """Two folder stores with one Redis. Hosts use both, with one local tier each."""

        def __init__(self):
            super().__init__()
            own_redis.client.flushall()
            self.folder = Path(tempfile.mkdtemp(dir=tmp_path))
            self.site = Site({"KCACHE_REDIS_URL": own_redis.url}, self.folder)
            self.day, self.versions, self.running = 0, itertools.count(), {}
            self.made = {"x": set(), "y": set()}
            self.purged, self.used = {"one": set(), "two": set()}, {"one": {}, "two": {}}
            for store in ("one", "two"):
                (self.folder / store).mkdir()
                (self.folder / f"{store}-link").symlink_to(store)
                self.kcache(store, "reindex")

        def clock(self, skew=0):
            return clock_off_by(self.day * DAY + skew)

        def kcache(self, store, *arguments, skew=0):
            with self.clock(skew):
                return self.site.kcache(*arguments, KCACHE_URL=self.folder / store)

        def process(self, host, store, spelling, writes, is_new):
            role = host, store + spelling, writes
            if is_new or role not in self.running:
                start = self.site.writer if writes else self.site.reader
                self.running[role] = start(host, KCACHE_URL=self.folder / role[1])
            return self.running[role]

        @rule(host=HOSTS, store=STORES, spelling=SPELLINGS, name=NAMES, skew=SKEWS)
        def put(self, host, store, spelling, name, skew):
            self.made[name].add(version := f"{name}{next(self.versions)}")
            with self.clock(skew):
                self.process(host, store, spelling, True, False).put(name, text=version)

        @rule(
            host=HOSTS,
            store=STORES,
            spelling=SPELLINGS,
            writes=st.booleans(),
            is_new=st.booleans(),
            skew=SKEWS,
        )
        def get(self, host, store, spelling, writes, is_new, skew):
            with self.clock(skew):
                process = self.process(host, store, spelling, writes, is_new)
                for name in self.made:
                    version = process.get(name)
                    assert version not in self.purged[store]
                    if version:
                        self.used[store][name] = self.day
                    elif self.purged[store] & self.made[name]:
                        seen.add("a purge held")
                process.report_use()

        @rule(store=STORES, name=st.sampled_from(["x", "y", "--all"]), skew=SKEWS)
        def purge(self, store, name, skew):
            self.kcache(store, "purge", name if name == "--all" else key_of(name).digest, skew=skew)
            for each in self.made if name == "--all" else [name]:
                self.purged[store] |= self.made[each]

        @rule(store=STORES, days=st.sampled_from([20, 40]), skew=SKEWS)
        def gc(self, store, days, skew):
            self.day += days
            for entry in self.kcache(store, "gc", "--json", skew=skew).json["entries"]:
                (name,) = (each for each in self.made if key_of(each).digest == entry["key"])
                if entry["reason"] != "purged":
                    assert self.day - self.used[store].get(name, -UNUSED_DAYS) >= UNUSED_DAYS
                    seen.add("gc removed")

        @rule(store=STORES, skew=SKEWS)
        def copy(self, store, skew):
            other = "two" if store == "one" else "one"
            self.kcache(store, "copy", self.folder / other, skew=skew)
            for name, day in self.used[store].items():
                if name in self.kcache(other, "ls", "--json").names:
                    self.used[other][name] = max(day, self.used[other].get(name, day))

        @rule(pattern=st.sampled_from(["*", "*/purges/*", "*/records/*", "*id-of*"]))
        def lose_from_the_index(self, pattern):
            for key in own_redis.client.keys(pattern):
                own_redis.client.delete(key)

        def teardown(self):
            shutil.rmtree(self.folder)

    options = settings(
        max_examples=25,
        stateful_step_count=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(History, settings=options)
    assert seen == {"a purge held", "gc removed"}
