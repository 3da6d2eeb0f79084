"""Conversions that are killed, or find the disk full, at a chosen change to the file system."""

import errno
import os
import signal
import sys

from cellmill.base.errors import CellmillError
from cellmill.pipeline import convert

_NEED_SPACE = {"open", "os.mkdir", "os.rename", "os.link"}
_CHANGES = {*_NEED_SPACE, "os.remove", "os.rmdir", "os.chmod", "fcntl.flock"}


def _on_each_change(act):
    def hook(event, arguments):
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in _CHANGES and not is_read:
            act(event, arguments)

    sys.dont_write_bytecode = True
    sys.addaudithook(hook)


def count_changes(config, count):
    def add_one(_event, _arguments):
        count.value += 1

    _on_each_change(add_one)
    convert(config)


def killed_at(config, point):
    steps = iter(range(point))

    def kill(_event, _arguments):
        if next(steps, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    _on_each_change(kill)
    convert(config)
    os.kill(os.getpid(), signal.SIGKILL)  # the run that was counted may have made a few more


def disk_full_from(config, point):
    steps = iter(range(point))

    def refuse(event, arguments):
        is_full = next(steps, None) is None and event in _NEED_SPACE
        if is_full and (event in ("os.rename", "os.link") or not os.path.exists(arguments[0])):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(arguments[0]))

    _on_each_change(refuse)
    try:
        convert(config)
    except CellmillError as error:
        sys.exit(error.exit_code if "No space left" in str(error) else str(error))


def convert_together(config, barrier, results):
    barrier.wait()
    results.put(convert(config))
