import errno

import pytest

from racktwin.errors import RacktwinError
from racktwin.storage import staged, write_new


def test_a_write_that_fails_halfway_leaves_earlier_files_whole(tmp_path):
    (tmp_path / "a").write_text("earlier")

    with pytest.raises(RacktwinError, match="No space"), staged(tmp_path) as scratch:
        (scratch / "a").write_text("later")
        raise OSError(errno.ENOSPC, "No space left on device")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_file_that_people_edit_is_never_replaced(tmp_path):
    write_new(tmp_path / "site.toml", "mine")

    with pytest.raises(RacktwinError, match="exists already"):
        write_new(tmp_path / "site.toml", "theirs")
    assert (tmp_path / "site.toml").read_text() == "mine"
