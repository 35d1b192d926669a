"""Locks, and files that appear whole."""

import fcntl

import pytest

from subframes.errors import InputError
from subframes.imaging.files.atomic import exclusive_lock, is_open_at


def test_a_lock_excludes_others_until_it_is_closed(tmp_path):
    with exclusive_lock(tmp_path / "lock", "busy"), pytest.raises(InputError, match="busy"):
        exclusive_lock(tmp_path / "lock", "busy")
    exclusive_lock(tmp_path / "lock", "busy").close()


def test_a_lock_file_that_its_last_holder_deletes_is_made_anew(tmp_path, monkeypatch):
    path, flock = tmp_path / "lock", fcntl.flock

    def delete_first(*arguments):
        monkeypatch.undo()
        path.unlink()
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", delete_first)
    with exclusive_lock(path, "busy") as lock:
        assert is_open_at(lock, path)
