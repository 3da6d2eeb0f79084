import pytest
from conversions import export, write_config


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMILL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def model(tmp_path):
    return export(tmp_path / "model", seed=1)


@pytest.fixture
def config(tmp_path, model):
    return write_config(tmp_path)
