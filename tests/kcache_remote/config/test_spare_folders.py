import os
from unittest import mock

import pytest

from kcache_remote._config import folders


@pytest.fixture
def homeless(monkeypatch, tmp_path):
    """A uid without a passwd entry or HOME, on a host whose only temporary folder is the test's."""
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(folders, "_ON_DISK", ())
    with mock.patch("pwd.getpwuid", side_effect=KeyError):
        yield lambda: folders.default_directory({"TMPDIR": str(tmp_path)})


def test_without_a_home_the_cache_is_in_a_private_temporary_folder(homeless, tmp_path):
    assert homeless() == homeless() == tmp_path / f"kcache-{os.getuid()}"
    assert homeless().stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("trap", ["a link", "open to all"])
def test_a_folder_that_another_user_could_fill_is_not_used(homeless, tmp_path, trap):
    planted = tmp_path / f"kcache-{os.getuid()}"
    if trap == "a link":
        planted.symlink_to(tmp_path)
    else:
        planted.mkdir()
        planted.chmod(0o777)
    assert not homeless().is_relative_to(tmp_path)
