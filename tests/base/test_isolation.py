import multiprocessing
import os
import select
import signal
import subprocess
import sys

import pytest

from cellmill.base.errors import CellmillError
from cellmill.base.isolation import call_isolated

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
    workers = [call_isolated(os.getpid) for _ in range(17)]
    assert len(set(workers[:16])) == 1 and workers[16] not in (workers[0], os.getpid())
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
