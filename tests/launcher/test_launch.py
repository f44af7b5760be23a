import os
import subprocess
import sys
import threading

import dagster as dg
import pytest

from noeva_dagster import ProcessLauncher, StartFailed
from noeva_dagster.launcher import child
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.launcher.program import Program
from tests.support import is_alive, pids_in, wait_for


def shell(text, **options):
    return Launcher().run(["/bin/sh", "-c", text], **{"timeout_ms": 60_000, "pass_env": ["PATH"]} | options)


@pytest.fixture(params=["with groups", "without pidfd", "as on Windows"])
def any_system(request, monkeypatch):
    if request.param == "without pidfd":
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    if request.param == "as on Windows":
        monkeypatch.setattr(child, "Child", child.LoneChild)


def test_streams_go_both_ways_at_once(any_system):
    received = []
    ended = shell("cat; echo done >&2; exit 3", stdin=[b"x" * 1_000_000] * 5, stdout=received.append)
    assert b"".join(received) == b"x" * 5_000_000
    assert ended.stderr == "done\n"
    assert ended.exit_code == 3
    assert ended.ok is False


def test_a_program_need_not_read_its_input(any_system):
    assert shell("echo hi", stdin=b"x" * 5_000_000).stdout == b"hi\n"


def test_a_timeout_ends_the_program(any_system):
    ended = shell("exec sleep 60", timeout_ms=100)
    assert ended.stopped == "timeout"
    assert ended.exit_code is None


def test_an_input_that_breaks_off_is_an_error(any_system):
    def broken():
        yield b"the first half"
        raise OSError("the disk failed")

    with pytest.raises(OSError, match="the disk failed"):
        shell("cat; exec sleep 60", stdin=broken())


def test_the_group_gets_sigterm_and_time_to_tidy_up(tmp_path):
    text = "trap 'sleep .2; echo tidied; exit 0' TERM; sleep 60 & echo $! > pids; wait"
    program = Program(["/bin/sh", "-c", text], os.environ, timeout_ms=None, cwd=tmp_path, kill_after_ms=60_000)
    cancelled = threading.Event()

    def cancel_once_it_runs():
        pids_in(tmp_path / "pids", 1)
        cancelled.set()

    threading.Thread(target=cancel_once_it_runs).start()
    ended = Launcher().launch(program, cancelled)
    assert ended.stopped == "cancelled"
    assert ended.stdout == b"tidied\n"
    assert ended.ok is False
    assert not is_alive(*pids_in(tmp_path / "pids", 1))


def test_a_group_that_ignores_sigterm_is_killed():
    ended = shell("trap '' TERM; sleep 60 & echo $!; wait", timeout_ms=1000, kill_after_ms=50)
    assert ended.stopped == "timeout"
    assert ended.signal == "SIGKILL"
    assert not is_alive(int(ended.stdout))


@pytest.mark.parametrize("start", ["", "trap '' TERM;"])
def test_a_grandchild_that_holds_stdout_is_ended_after_a_normal_exit(start):
    ended = shell(f"{start} sleep 600 & echo $!", kill_after_ms=50)
    assert ended.ok is True
    assert not is_alive(int(ended.stdout))


@pytest.mark.slow
def test_gigabytes_on_either_stream_leave_memory_flat():
    script = """
import tracemalloc
from noeva_dagster.launcher.launch import Launcher
tracemalloc.start()
for text in ("head -c 2000000000 /dev/zero >&2", "head -c 2000000000 /dev/zero"):
    ended = Launcher().run(["sh", "-c", text], timeout_ms=100_000, pass_env=["PATH"])
    print(ended.stopped, len(ended.stderr))
print(tracemalloc.get_traced_memory()[1] < 10_000_000)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines() == ["None 2000", "stdout_too_large 0", "True"]


def test_the_limit_of_stdout_counts_characters():
    def printing(count):
        code = f"import sys; sys.stdout.buffer.write('€'.encode() * {count} + b'\\n')"
        return Launcher().run([sys.executable, "-c", code], timeout_ms=60_000).stopped

    assert printing(1_000_000) is None
    assert printing(1_000_001) == "stdout_too_large"


def test_the_environment_holds_the_allowlist_and_nothing_else(monkeypatch):
    monkeypatch.setenv("PASSED", "1")
    monkeypatch.setenv("SECRET", "2")
    assert Launcher().run(["/usr/bin/env"], timeout_ms=60_000).stdout == b""
    ended = Launcher().run(["/usr/bin/env"], timeout_ms=60_000, pass_env=["PASSED", "UNSET"], env={"OWN": "a b"})
    assert ended.stdout == b"PASSED=1\nOWN=a b\n"


@pytest.mark.parametrize(
    ("argv", "options", "error", "message"),
    [
        (["sh"], {}, StartFailed, "PATH is not passed"),
        (["no-such-program"], {"pass_env": ["PATH"]}, StartFailed, "on PATH"),
        (["/etc/passwd"], {}, StartFailed, "not executable"),
        (["/bin/sh", "a\0b"], {}, StartFailed, "NUL"),
        ("/bin/sh -c true", {}, ValueError, "a list"),
        (["/bin/sh"], {"timeout_ms": 0}, ValueError, "positive"),
        (["/bin/sh"], {"env": {"A=B": ""}}, ValueError, "variable"),
    ],
)
def test_what_cannot_be_launched_is_said(argv, options, error, message):
    with pytest.raises(error, match=message):
        Launcher().run(argv, **{"timeout_ms": 1000} | options)


@pytest.mark.slow
def test_anyones_asset_can_use_the_resource(tmp_path):
    @dg.asset
    def greeting(launcher: ProcessLauncher):
        with launcher.folder() as folder:
            return launcher.run(["/bin/pwd"], cwd=folder, timeout_ms=60_000).stdout.decode()

    result = dg.materialize([greeting], resources={"launcher": ProcessLauncher(base_dir=str(tmp_path))})
    assert result.output_for_node("greeting").startswith(str(tmp_path / "noeva-"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_killed_watchdog_is_replaced(tmp_path):
    script = f"""
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.launcher.watchdog import WATCHDOG
with Launcher().folder({str(tmp_path / "work")!r}):
    WATCHDOG._process.kill()
    WATCHDOG._process.wait()
    Launcher().run(["/bin/sh", "-c", "echo $$ > pids; exec /bin/sleep 600"], timeout_ms=600_000)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as worker:
        [pid] = pids_in(tmp_path / "pids", 1)
        worker.kill()
    wait_for(lambda: not any((tmp_path / "work").iterdir()))
    assert not is_alive(pid)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_program_is_ended_though_the_worker_died_before_it_could_tell_of_it(tmp_path):
    script = """
import time
from noeva_dagster.launcher import child, launch
assert child.group_entry
child.group_entry = lambda *_: time.sleep(600)
launch.Launcher().run(["/bin/sh", "-c", "echo $$ > pids; exec /bin/sleep 600"], timeout_ms=600_000)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as worker:
        [pid] = pids_in(tmp_path / "pids", 1)
        worker.kill()
    assert wait_for(lambda: not is_alive(pid))
