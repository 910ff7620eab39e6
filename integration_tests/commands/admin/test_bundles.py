"""export and import."""

import shutil
import sys
import zipfile

import pytest

from kcache_remote import Entry
from kcache_remote._format.links import LINKS_NOTE, encode_links
from kcache_remote._format.names import blob_name

from ...harness.hosts import PROGRAMS
from ...harness.site import Site
from ...programs.client import key_of


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def bundle(site, tmp_path):
    site.writer().put("a", "b").put("a", text="second", variant="second")
    site.kcache("export", tmp_path / "all.kcache")
    return tmp_path / "all.kcache"


def test_a_run_s_bundle_warms_a_host_that_has_no_store(site, fleet, tmp_path):
    writer = site.writer().put("linked", "unrelated")
    links = {LINKS_NOTE: encode_links([key_of("linked")])}
    writer.cache.put(key_of("used"), Entry({"text": b"used"}, notes=links))
    assert writer.cache.flush()
    branch = {"KCACHE_NAMESPACE": "branch", "KCACHE_READ_NAMESPACES": "default"}
    run = site.writer("ci", **branch)
    assert run.serves("used", "made", "absent") == ["used"]
    run.put("made")
    exported = site.kcache("export", tmp_path / "run", "--run", "last", host="ci", **branch)
    assert exported.stdout.startswith("Wrote 3 entries")

    island = fleet.host(branch, KCACHE_TRUSTED_KEYS=site.public("fleet"))
    assert island.kcache("import", tmp_path / "run").stderr == ""
    gets = ("get:used", "get:made", "get:linked", "get:unrelated")
    program = island.kcache("run", sys.executable, PROGRAMS / "client.py", *gets)
    assert program.report == ["used", "made", "linked", None]


def test_import_fills_a_store_and_its_index_or_the_local_tier(site, bundle, empty_store):
    there = Site(empty_store(), site.folder)
    assert "Would import 3" in there.kcache("import", bundle, "--dry-run").stdout
    there.kcache("import", bundle, "--local", host="image")
    assert there.raw.names() == []
    baked = there.reader("image")
    assert (baked.get("a", "second"), baked.stats.hits) == ("second", {"local": 1})
    small = there.kcache("import", bundle, "--local", status=1, KCACHE_DIR_SIZE="1kB")
    assert "Raise KCACHE_DIR_SIZE" in small.stderr

    assert there.kcache("import", bundle, "--json").json["outcomes"] == {"copied": 3}
    assert there.kcache("import", bundle, "--json").json["outcomes"] == {"already-there": 3}
    reader = there.reader()
    assert (reader.serves("a", "b"), reader.stats.hits) == (["a", "b"], {"redis": 2})

    there.kcache("purge", "--all")
    assert there.kcache("import", bundle, "--json").json["outcomes"] == {"purged": 3}


def test_another_namespace_is_pointed_out_or_signed_for(site, bundle, tmp_path):
    there = Site({"KCACHE_URL": str(tmp_path / "there"), "KCACHE_NAMESPACE": "prod"}, site.folder)
    assert "Add it to KCACHE_READ_NAMESPACES" in there.kcache("import", bundle).stderr
    there.kcache("import", bundle, "--to-namespace", "prod", key="prod")
    assert there.reader(trusts=["prod"]).get("b") == "b"


def test_export_takes_filters_and_destroys_nothing(site, bundle, tmp_path):
    before = bundle.read_bytes()
    assert "nothing was written" in site.kcache("export", bundle, "--kind", "x", status=1).stderr
    assert "no runs are recorded" in site.kcache("export", bundle, "--run", "last", status=1).stderr
    assert bundle.read_bytes() == before
    assert "is not a bundle" in site.kcache("export", site.key(), status=1).stderr
    site.writer(key="other").put("c")
    only = ("--signer", site.public("other"), "--json")
    assert site.kcache("export", bundle, *only, key="other").json["outcomes"] == {"copied": 1}
    assert not list(tmp_path.glob(".kcache-*"))


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_an_entry_that_fails_half_way_does_not_spoil_the_bundle(site, tmp_path, monkeypatch):
    monkeypatch.setattr("kcache_remote._format.blobs.PIECE_BYTES", 8)
    writer = site.writer().put("sound").put("broken", text="it takes three blobs")
    (broken,) = writer.cache._tiers.store.records(key_of("broken"))
    del site.raw[blob_name("default", broken.record.blobs[1])]
    exported = site.kcache("export", tmp_path / "bundle", "--json")
    assert exported.json["outcomes"] == {"copied": 1, "missing-blob": 1}
    site.kcache("import", tmp_path / "bundle", "--local")


def repacked(bundle, change, *, recount=True):
    with zipfile.ZipFile(bundle) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    count = len(files)
    change(
        files, max(n for n in files if "/blobs/" in n), max(n for n in files if "/records/" in n)
    )
    with zipfile.ZipFile(path := bundle.with_name("repacked"), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
        archive.comment = b"kcache-bundle 1 %d" % (len(files) if recount else count)
    return path.read_bytes()


def test_a_damaged_bundle_is_refused_by_name_and_changes_nothing(site, bundle, tmp_path):
    there = Site({"KCACHE_URL": str(tmp_path / "there" / "store")}, site.folder)
    there.writer("there/host").put("its own")
    before, data, damaged = files_in(tmp_path / "there"), bundle.read_bytes(), tmp_path / "damaged"

    def refusal(content, **options):
        damaged.write_bytes(content)
        (line,) = there.kcache(
            "import", damaged, status=1, host="there/host", **options
        ).stderr.splitlines()
        assert line.startswith(f"kcache: nothing was imported from {damaged}: ")
        assert files_in(tmp_path / "there") == before
        return line

    for cause, change in {
        "missing-blob": lambda files, blob, record: files.pop(blob),
        "does not match its signed digest": lambda files, blob, record: files.update(
            {blob: b"?" * 99}
        ),
        "does not match its signature": lambda files, blob, record: files.update(
            {record: files[record].replace(b"2.0", b"9.0")}
        ),
        "'../../escape' belongs to no entry": lambda files, *_: files.update({"../../escape": b""}),
    }.items():
        assert cause in refusal(repacked(bundle, change))
    assert "lacks files" in refusal(repacked(bundle, lambda f, _, r: f.pop(r), recount=False))
    assert "add it to KCACHE_TRUSTED_KEYS" in refusal(data, trusts=["other"])
    assert "Upgrade" in refusal(data.replace(b"kcache-bundle 1", b"kcache-bundle 2"))
    for length in (0, 100, len(data) // 2, len(data) - 1):
        refusal(data[:length])
    with zipfile.ZipFile(bundle) as archive:
        for member in archive.infolist():
            content = data.index(archive.read(member), member.header_offset)
            names = (data.index(member.filename.encode()), data.rindex(member.filename.encode()))
            for at in (content, *names):
                refusal(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def test_a_bundle_of_format_1_opens(tmp_path):
    samples = PROGRAMS.parents[1] / "tests" / "samples"
    site = Site({"KCACHE_URL": str(tmp_path / "store")}, tmp_path)
    trust = {"KCACHE_TRUSTED_KEYS": samples / "format-1.pub"}
    imported = site.kcache("import", samples / "bundle-1.kcache", "--json", **trust)
    assert imported.json["outcomes"] == {"copied": 5}


def test_a_store_of_format_1_lists_verifies_and_exports(tmp_path):
    samples = PROGRAMS.parents[1] / "tests" / "samples"
    site = Site(
        {"KCACHE_URL": str(shutil.copytree(samples / "format-1", tmp_path / "s"))}, tmp_path
    )
    trust = {"KCACHE_TRUSTED_KEYS": samples / "format-1.pub"}
    assert len(site.kcache("ls", "--json", **trust).json["entries"]) == 5
    site.kcache("verify", **trust)
    exported = site.kcache("export", tmp_path / "all.kcache", "--json", **trust)
    assert exported.json["outcomes"] == {"copied": 5}
