import io
import os
import shutil
import tarfile

import pytest

from kcache_remote import Entry, KcacheError, Kind, pack_folder, unpack_folder

KIND = Kind("test")


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "tree"
    (root / "a" / "empty").mkdir(parents=True)
    (root / "a" / f"caf\u00e9 {'x' * 150}.o").write_bytes(b"object")
    (root / "run").write_bytes(b"#!")
    (root / "run").chmod(0o700)
    (root / "a" / "link").symlink_to(root / "run")
    (root / "to-a").symlink_to("a")
    return root


def listing(root):
    return {
        str(path.relative_to(root)): (
            path.is_symlink() and str(path.resolve().relative_to(root)),
            path.is_file() and (path.read_bytes(), os.access(path, os.X_OK)),
        )
        for path in root.rglob("*")
    }


def test_a_tree_comes_back_the_same_elsewhere_and_beside_other_files(tree, tmp_path, host):
    writer, expected = host("writer"), listing(tree)
    writer.put(key := writer.key(KIND, {"a": "b"}), pack_folder(tree))
    assert writer.flush()
    shutil.rmtree(tree)
    (there := tmp_path / "there").mkdir()
    (there / "run").write_text("old")
    (there / "mine").write_text("mine")
    with (there / "run").open() as opened:
        for _ in range(2):
            assert unpack_folder(host("reader").get(key), there) == there
        assert opened.read() == "old"
    assert listing(there) == expected | {"mine": (False, (b"mine", False))}


def test_equal_trees_give_equal_entries(tree, tmp_path):
    copy = unpack_folder(pack_folder(tree), tmp_path / "copy")
    os.utime(copy / "run", (0, 0))
    assert pack_folder(copy) == pack_folder(tree)


@pytest.mark.parametrize("flaw", ["leads out", "is not a file", "above the cap"])
def test_a_tree_that_cannot_travel_is_refused(tree, flaw):
    if flaw == "leads out":
        (tree / "out").symlink_to("..")
    elif flaw == "is not a file":
        os.mkfifo(tree / "pipe")
    else:
        os.truncate(tree / "run", 3 << 30)
    with pytest.raises(KcacheError, match=flaw):
        pack_folder(tree)


@pytest.mark.parametrize(
    ("name", "link"), [("../out", ""), ("{outside}/out", ""), ("planted/out", ""), ("link", "..")]
)
def test_no_name_in_an_entry_leaves_the_folder(tmp_path, name, link):
    (folder := tmp_path / "folder").mkdir()
    (folder / "planted").symlink_to(tmp_path)
    member = tarfile.TarInfo(name.format(outside=tmp_path))
    member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(member)
    with pytest.raises(KcacheError, match="leads out of its folder"):
        unpack_folder(Entry({"folder.tar": packed.getvalue()}), folder)
    assert [each.name for each in (*tmp_path.iterdir(), *folder.iterdir())] == ["folder", "planted"]


def test_a_folder_takes_the_place_of_a_link_that_an_earlier_entry_left(tree, tmp_path):
    there = unpack_folder(pack_folder(str(tree)), str(tmp_path / "there"))
    (tree / "to-a").unlink()
    (tree / "to-a" / "empty").mkdir(parents=True)
    (tree / "to-a" / "own").write_text("own")
    assert listing(unpack_folder(pack_folder(tree), there)) == listing(tree)
