"""Keys and namespaces over time."""

import threading

import pytest

from kcache_remote._format.names import SLOTS

from ...programs.client import key_of

# A step is a write by a key, `resign OLD NEW`, `purge KEY`, or a read: the keys that a host trusts,
# and whose entry it gets. Each read is made by a host that has made all the earlier ones, and by a
# fresh one with and without the index.
HISTORIES = {
    "a key is added": "write old; old -> old; old,new -> old; write new; old,new -> old",
    "a key is removed": "write old; old -> old; new -> nothing",
    "a writer replaces a removed key's entry": "write old; old -> old; write new; new -> new",
    "a removed key is restored": "write old; old -> old; new -> nothing; old -> old",
    "rotation": "write old; old -> old; resign old new; old,new -> old; new -> old",
    "two rotations": "write a; a -> a; resign a b; b -> a; resign b c; c -> a",
    "a rotation is undone": "write old; resign old new; new -> old; resign new old; old -> old",
    "the old key is purged after a rotation": (
        "write old; old -> old; resign old new; purge old; old,new -> old"
    ),
    "a leaked key is purged before all hosts drop it": (
        "write leaked; leaked -> leaked; purge leaked; leaked,new -> nothing; "
        "write new; leaked,new -> new"
    ),
    "what was purged is not signed anew": "write old; purge old; resign old new; new -> nothing",
    "another key's entry is not signed anew": "write other; resign old new; new -> nothing",
    "two teams": "write a; write b; a -> a; b -> b; resign a c; c -> a; b -> b",
    "retired keys fill every slot": (
        "".join(f"write k{number}; " for number in range(SLOTS)) + "write new; new -> new"
    ),
}


@pytest.mark.parametrize("history", HISTORIES)
def test_key_histories(site, history):
    for step in HISTORIES[history].split("; "):
        match step.split():
            case ["write", key]:
                site.writer(key=key, trusts=[key]).put("entry", text=key)
            case ["resign", old, new]:
                site.kcache("resign", "--signer", site.public(old), key=new, trusts=[old, "other"])
            case ["purge", key]:
                site.kcache("purge", "--signer", site.public(key))
            case [keys, "->", expected]:
                for host in ({"host": "old-hand"}, {}, {"KCACHE_REDIS_URL": None}):
                    reader = site.reader(trusts=keys.split(","), **host)
                    assert (reader.get("entry") or "nothing") == expected, (step, host)
                    assert expected == "nothing" or not reader.stats.refusals
            case _:
                pytest.fail(f"{step} is not a step")


def test_resign_needs_the_old_key_trusted_and_keeps_the_index_warm(site):
    site.writer("writer", key="old").put("a")
    resign = ("resign", "--signer", site.public("old"))
    assert "KCACHE_TRUSTED_KEYS" in site.kcache(*resign, key="new", status=1).stderr
    assert "Would sign 1" in site.kcache(*resign, "--dry-run", key="new", trusts=["old"]).stdout
    assert site.reader(trusts=["new"]).get("a") is None
    site.kcache(*resign, key="new", trusts=["old"])
    site.writer("writer", key="new", trusts=["old"]).get("a")  # it still has the old signature
    reader = site.reader(trusts=["new"])
    assert (reader.get("a"), reader.stats.hits) == ("a", {"redis": 1})


BRANCH = {"KCACHE_NAMESPACE": "pr/7", "KCACHE_READ_NAMESPACES": "release, default"}


@pytest.mark.parametrize("site", ["s3+redis", "s3"], indirect=True)
def test_a_branch_reads_main_and_writes_only_to_its_own(site):
    site.writer().put("shared", "changed")
    raw = site.raw
    before = {name: raw[name] for name in raw.names()}

    branch = site.writer("branch", **BRANCH)
    assert branch.serves("shared", "changed", "new") == ["shared", "changed"]
    branch.put("changed", "new", text="the branch's").report_use()
    assert {name: raw[name] for name in raw.names()} == before
    assert site.kcache("ls", "--json", **BRANCH).names == ["changed", "new"]
    found = map(site.reader(**BRANCH).get, ("shared", "changed", "new"))
    assert list(found) == ["shared", "the branch's", "the branch's"]
    assert list(map(site.reader().get, ("changed", "new"))) == ["changed", None]

    site.kcache("purge", key_of("shared").digest)
    assert site.reader("branch", **BRANCH).get("shared") is None


@pytest.mark.parametrize("site", ["redis"], indirect=True)
def test_namespaces_are_asked_parallel_map(site):
    site.writer().put("a")
    reader = site.reader(KCACHE_NAMESPACE="own", KCACHE_READ_NAMESPACES=site.raw.namespace)
    store, both = reader.cache._tiers.store.backend, threading.Barrier(2, timeout=30)
    get = store.get

    def get_when_both_have_asked(name, limit):
        if name.endswith((".0", "/purges/all")):
            both.wait()
        return get(name, limit)

    store.get = get_when_both_have_asked
    assert (reader.get("a"), reader.stats.errors) == ("a", {})


def test_an_entry_that_was_set_aside_is_not_served_again_and_is_replaced(site):
    site.writer().put("a", text="fails to load")
    writer = site.writer("host")
    assert writer.get("a") == "fails to load"
    tiers = writer.cache._tiers
    tiers.reject(*tiers.local.records(key_of("a")))
    assert (writer.get("a"), list(tiers.local.records(key_of("a")))) == (None, [])
    writer.put("a", text="fresh")
    assert site.reader().get("a") == site.reader(KCACHE_REDIS_URL=None).get("a") == "fresh"
