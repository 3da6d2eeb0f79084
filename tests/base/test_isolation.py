import multiprocessing
import os
import select
import signal
import subprocess
import sys
import threading
import time

import pytest

from cellmill.base import isolation
from cellmill.base.errors import CellmillError
from cellmill.base.isolation import call_isolated, jax_in_background

SCRIPT = """
import os, signal
from cellmill.base.isolation import call_isolated

call_isolated(print, "noise")
print(call_isolated(os.getpid), flush=True)
input()
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_worker_is_reused_until_it_retires_or_the_environment_changes(monkeypatch):
    monkeypatch.setenv("CELLMILL_TEST", "1")
    *workers, last = (call_isolated(os.getpid) for _ in range(isolation._MAX_CALLS + 1))
    assert len(set(workers)) == 1 and last not in (workers[0], os.getpid())
    monkeypatch.setenv("CELLMILL_TEST", "2")
    assert call_isolated(os.getenv, "CELLMILL_TEST") == "2"


def test_a_failure_is_reported_and_the_next_call_works(tmp_path):
    with pytest.raises(FileNotFoundError):
        call_isolated(os.stat, tmp_path / "absent")
    with pytest.raises(CellmillError, match=r"(?s)status 1:.*ZeroDivisionError"):
        call_isolated(divmod, 1, 0)
    with pytest.raises(CellmillError, match="killed by SIGKILL"):
        call_isolated(signal.raise_signal, signal.SIGKILL)
    assert call_isolated(bytes, 5_000_000) == bytes(5_000_000)


def test_the_background_shares_the_process_and_keeps_it_only_for_the_block():
    with jax_in_background() as background:
        pid = call_isolated(os.getpid)
        call_isolated(exec, f"import {isolation.__name__} as m; m._IDLE_SECONDS = 0", {})
        time.sleep(0.1)
        assert background.submit(call_isolated, os.getpid).result() == pid
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert call_isolated(os.getpid) != pid


def test_calls_wait_behind_the_work_in_the_background():
    with jax_in_background() as background:
        background.submit(time.sleep, 0.1)
        queued = background.submit(call_isolated, os.getpid)
        call_isolated(os.getpid)
        assert queued.done()


def test_unfinished_work_in_the_background_is_given_up(tmp_path):
    hang, names = "import signal; begun.touch(); signal.pause()", {"begun": tmp_path / "begun"}
    with jax_in_background() as background:
        work = [background.submit(call_isolated, exec, hang, names) for _ in range(2)]
        while not names["begun"].exists():
            time.sleep(0.01)
    assert work[0].exception() and work[1].cancelled()
    assert call_isolated(abs, -1) == 1


def test_work_that_has_not_called_yet_is_given_up_too():
    def late():
        has_begun.set()
        time.sleep(0.2)
        call_isolated(time.sleep, 20)

    has_begun = threading.Event()
    with jax_in_background() as background:
        work = background.submit(late)
        has_begun.wait()
    assert work.exception()


def test_a_kept_process_that_cannot_be_reused_is_ended(monkeypatch):
    with jax_in_background():
        pid = call_isolated(os.getpid)
        monkeypatch.setenv("CELLMILL_TEST", "changed")
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_forked_daemon_gets_its_own_worker():
    ours = call_isolated(os.getpid)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(call_isolated(os.getppid) != os.getpid()), daemon=True
    )
    child.start()
    child.join()
    assert (child.exitcode, call_isolated(os.getpid)) == (0, ours)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a pidfd")
def test_a_script_needs_no_guard_and_its_worker_ends_when_it_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
        worker = os.pidfd_open(int(script.stdout.readline()))
        assert script.communicate(b"\n")[0] == b""
    assert script.returncode == -signal.SIGKILL and select.select([worker], [], [], 5)[0]
    os.close(worker)
