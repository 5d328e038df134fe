import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from racktwin.errors import RacktwinError
from racktwin.storage import LOCK, staged, to_text, write_new
from tests.commands import forked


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


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name != LOCK}


def test_ctrl_c_between_two_renames_leaves_no_mixture(tmp_path, monkeypatch):
    rename, interrupts = Path.replace, [KeyboardInterrupt]

    def interrupted(path, target):
        rename(path, target)
        if interrupts:
            raise interrupts.pop()

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), staged(tmp_path) as scratch:
        for name in "abc":
            (scratch / name).write_text("later")

    assert contents(tmp_path) == dict.fromkeys("abc", b"later")


@pytest.mark.slow
def test_writers_side_by_side_never_mix_their_files(tmp_path):
    def write(text):
        with staged(tmp_path) as scratch:
            for name in range(40):
                (scratch / str(name)).write_text(text)

    for _ in range(5):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, "abcd"))
        assert len(set(contents(tmp_path).values())) == 1


@pytest.mark.slow
def test_a_full_disk_ctrl_c_and_a_kill_leave_the_earlier_run_whole(racktwin, tmp_path):
    racktwin("simulate air-12kw --days 1 --out run")
    earlier = contents(tmp_path / "run")
    # Files may not pass 1 MB, so the tables are written and the report fails. A signal comes at the same point.
    program = "import os, pathlib, resource, signal; from racktwin.cli import main; {}; main()"
    # A shell starts a background job with Ctrl-C ignored.
    program = program.replace("{}", "signal.signal(2, signal.default_int_handler); {}")
    troubles = {
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))": 2,
        "pathlib.Path.write_text = lambda *_, **__: os.kill(os.getpid(), 2)": 130,
        "pathlib.Path.write_text = lambda *_, **__: os.kill(os.getpid(), 9)": -9,
    }

    for trouble, status in troubles.items():
        (tmp_path / "troubled.py").write_text(program.format(trouble))
        done = forked("simulate air-12kw --days 2 --out run", tmp_path, "troubled.py")

        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        assert contents(tmp_path / "run") == earlier


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["°C|£", "time|½", "µs;Ä\n1;2", "time,€/MWh\n" + "2023-01-01,-0.5\n" * 999, "plain"])
def test_text_comes_back_as_it_was_typed(text, encoding):
    assert to_text(text.replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("time,€/MWh\n1,2".encode() + b"\xa0", "time,€/MWh\n1,2\xa0"),
        ("\ufeff€".encode() + b"\x81", "€\ufffd"),
        ("€/MWh\n".encode() + "5 °C\n".encode("cp1252") * 9, "€/MWh\n" + "5 °C\n" * 9),
        ("стойка".encode()[:-1], "стойкÐ"),
    ],
)
def test_stray_bytes_leave_the_rest_of_utf8_as_it_is(raw, text):
    assert to_text(raw) == text


def test_windows_1252_stays_so_where_some_bytes_happen_to_be_utf8():
    text = "«\xa0été\xa0» à 5 °C, „Maß“"

    assert to_text(text.encode("cp1252")) == text
