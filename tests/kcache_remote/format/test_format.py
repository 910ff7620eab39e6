"""Properties of records and blobs, and the samples that every release must read."""

import json
from pathlib import Path
from unittest import mock

import pytest
import zstandard
from hypothesis import assume, given
from hypothesis import strategies as st

from kcache_remote import Cache, Entry, Key, Kind, Policy
from kcache_remote._base.errors import EntryError
from kcache_remote._format import blobs as _blobs
from kcache_remote._format.blobs import MAX_ENTRY_BYTES, BlobRef, pack, unpack
from kcache_remote._format.record import Record, seal, sign, verify
from kcache_remote._format.signing import SigningKey

SAMPLES = Path(__file__).parents[2] / "samples"
KEY = SigningKey()
TRUSTED = {KEY.public}

names = st.from_regex(r"\w[\w .-]{0,20}", fullmatch=True)
texts = st.dictionaries(st.text(), st.text(), max_size=3)
files = st.dictionaries(names, st.binary(max_size=200), max_size=5)
kinds = st.builds(
    Kind, st.from_regex(r"[a-z][a-z0-9-]{0,9}", fullmatch=True), st.sampled_from(Policy)
)
seconds = st.floats(0, 1e10)
records = st.builds(
    Record,
    namespace=names,
    key=st.builds(Key.of, kinds, texts),
    variant=st.text(),
    files=files.map(lambda files: tuple((name, len(data)) for name, data in files.items())),
    blobs=st.lists(st.binary().map(BlobRef.of), max_size=3).map(tuple),
    compile_seconds=seconds,
    created=seconds,
    notes=texts,
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


def refusal_of(data):
    with pytest.raises(EntryError) as refusal:
        verify(data, TRUSTED)
    return refusal.value.reason


def resigned(record, **fields):
    body = json.loads(sign(record, KEY).data.partition(b"\n")[2])
    return seal(json.dumps(body | fields).encode(), KEY)


@given(records)
def test_a_record_round_trips(record):
    assert verify(sign(record, KEY).data, TRUSTED).record == record


@given(records, st.data())
def test_no_byte_of_a_record_can_change(record, data):
    signed = bytearray(sign(record, KEY).data)
    signed[data.draw(st.integers(0, len(signed) - 1))] ^= data.draw(st.integers(1, 255))
    assert refusal_of(bytes(signed)) in ("changed", "cut", "unsigned")


@given(records, st.data())
def test_a_record_cut_anywhere_is_refused_as_cut(record, data):
    signed = sign(record, KEY).data
    assert refusal_of(signed[: data.draw(st.integers(0, len(signed) - 1))]) == "cut"


@given(records, st.binary(min_size=1))
def test_nothing_can_follow_a_record(record, extra):
    assert refusal_of(sign(record, KEY).data + extra) == "changed"


@given(records, st.data(), json_values)
def test_a_signed_body_of_any_shape_is_read_or_refused(record, data, value):
    fields = sorted(json.loads(sign(record, KEY).data.partition(b"\n")[2]))
    changed = resigned(record, **{data.draw(st.sampled_from(fields)): value})
    try:
        outcome = verify(changed, TRUSTED).signer
    except EntryError as refusal:
        outcome = refusal.reason
    assert outcome in (KEY.public, "malformed")


@given(records)
def test_fields_that_a_later_release_adds_are_ignored(record):
    assert verify(resigned(record, colour="blue"), TRUSTED).record == record


@pytest.mark.parametrize("name", ["", ".", "..", "../x", "/etc/x", "a/b", "a\\b", "a\0", "x" * 256])
@given(record=records)
def test_a_file_name_cannot_leave_its_folder(record, name):
    assert refusal_of(resigned(record, files=[{"name": name, "size": 0}])) == "unsafe-name"


@given(records)
def test_sizes_are_capped_before_anything_is_fetched(record):
    huge = MAX_ENTRY_BYTES + 1
    assert refusal_of(resigned(record, files=[{"name": "a", "size": huge}])) == "too-large"
    assert refusal_of(resigned(record, blobs=[{"sha256": "0" * 64, "size": huge}])) == "too-large"


@given(files, st.integers(1, 300))
def test_files_round_trip_in_pieces_of_any_size(files, piece_bytes):
    with mock.patch.object(_blobs, "PIECE_BYTES", piece_bytes):
        blobs = list(pack(files))
        assert unpack(blobs, [(name, len(data)) for name, data in files.items()]) == files
    assert len(blobs) == -(-sum(map(len, files.values())) // piece_bytes)


@given(st.binary(), st.integers(0, 300))
def test_blobs_must_hold_exactly_what_is_listed(content, listed):
    assume(listed != len(content))
    with pytest.raises(EntryError):
        unpack(pack({"a": content}), [("a", listed)])


def test_a_blob_that_hides_its_size_is_not_decompressed():
    blob = zstandard.ZstdCompressor(write_content_size=False).compress(b"abc")
    with pytest.raises(EntryError, match="too-large"):
        unpack([blob], [("a", 3)])


@given(kinds, texts, texts)
def test_keys_are_equal_exactly_when_their_parts_are(kind, parts, other_parts):
    assert Key.of(kind, parts) == Key.of(kind, dict(reversed(parts.items())))
    assert (Key.of(kind, parts) == Key.of(kind, other_parts)) == (parts == other_parts)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (Kind("kernel"), Entry({"add.cubin": bytes(range(256)), "add.json": b"{}"}, "", 1.5)),
        (Kind("graph"), Entry({"graph.pickle": b"small"}, "n <= 100", 20.0)),
        (Kind("graph"), Entry({"graph.pickle": b"large" * 4_000_000}, "n > 100", 30.0)),
        (Kind("tuning", Policy.CHOICE), Entry({"best_config.json": b'{"XBLOCK": 64}'})),
        (Kind("profile", Policy.STATE), Entry({})),
    ],
    ids=["files", "first variant", "second variant in two pieces", "choice", "state"],
)
def test_the_samples_of_format_1_are_read(tmp_path, kind, expected):
    cache = Cache.from_environment(
        {
            "KCACHE_URL": str(SAMPLES / "format-1"),
            "KCACHE_TRUSTED_KEYS": str(SAMPLES / "format-1.pub"),
            "KCACHE_DIR": str(tmp_path),
        }
    )
    key = Key.of(kind, {"name": "sample"})
    assert cache.get(key, accept=lambda variant: variant == expected.variant) == expected
