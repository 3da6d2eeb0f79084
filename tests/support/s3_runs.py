"""Conversions in other processes that write to the test's S3 server."""

import os

from cellmill.pipeline import convert
from cellmill.pipeline.publish import lease


def settings():
    """The variables that point this process at the server. A fork server has older ones."""
    return {
        name: v
        for name, v in os.environ.items()
        if name.startswith(("AWS_", "FSSPEC_", "CELLMILL_"))
    }


def _use(variables):
    import fsspec

    for name in settings():
        del os.environ[name]
    os.environ.update(variables)
    fsspec.config.conf["s3"] = {"endpoint_url": variables["FSSPEC_S3_ENDPOINT_URL"]}


def fork_conversions(variables, config, pipe):
    """At each message, forks a conversion, and answers with its process id and its exit code."""
    import s3fs  # noqa: F401 - once for all forks

    _use(variables)
    lease._ABANDONED_SECONDS = 600  # no renewal adds a request
    while pipe.recv():
        if (child := os.fork()) == 0:
            code = 1
            try:
                pipe.send(os.getpid())
                pipe.recv()
                code = convert(config)["exit_code"]
            finally:
                os._exit(code)
        pipe.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def convert_together(variables, config, barrier, results):
    _use(variables)
    barrier.wait()
    results.put(convert(config))
