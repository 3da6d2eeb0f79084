import itertools
import os
import sys

import pytest
from commands import server
from conversions import export, write_config
from web_servers import passing_to, serving

from cellmill.runtime.remote import path as remote_path

_buckets = itertools.count()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMILL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def model(tmp_path):
    return export(tmp_path / "model", seed=1)


@pytest.fixture
def config(tmp_path, model):
    return write_config(tmp_path)


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote_path, "_PAUSES_SECONDS", (0.01, 0.02, 0.04))


@pytest.fixture(scope="session")
def _moto(tmp_path_factory):
    def command(port):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]

    log = tmp_path_factory.mktemp("moto") / "log"
    with server(command, log) as url, serving(passing_to(url)) as front:
        yield front


@pytest.fixture
def proxy(_moto):
    """The way to an S3 server on loopback, where a test may put faults."""
    _moto.reset()
    return _moto


@pytest.fixture
def s3(proxy, monkeypatch, short_pauses):
    import fsspec

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",  # so that botocore's own pauses slow no test
        "FSSPEC_S3_ENDPOINT_URL": proxy.url,  # for other processes
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": proxy.url})
    return fsspec.filesystem("s3")


@pytest.fixture
def bucket(s3):
    name = f"s3://bucket{next(_buckets)}"
    s3.mkdir(name)
    return name
