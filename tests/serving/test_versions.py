"""Which versions answer, as the folder and the config change. No port is opened."""

import gc
import shutil
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
from servers import eventually

from cellmill.base.errors import ModelError
from cellmill.runtime.remote import RemotePath
from cellmill.serving.config import ModelConfig, Settings, name_for
from cellmill.serving.errors import RequestError
from cellmill.serving.models.catalog import Catalog
from cellmill.serving.models.converter import Converter
from cellmill.serving.models.model import ServedModel
from cellmill.serving.models.registry import Choice, Registry
from cellmill.serving.transport.metrics import Figures, MetricsPage


class Followed:
    def __init__(self, location, settings=Settings(), **policy):  # noqa: B008
        self.registry = Registry(settings)
        self.model = ServedModel(ModelConfig("m", str(location), **policy), settings, self.registry)
        self.model.refresh()

    def change(self, **policy):
        self.model.config = replace(self.model.config, **policy)
        self.model.refresh()

    def answering(self, label=None):
        try:
            return self.registry.find(Choice("m", None, label)).number
        except RequestError:
            return None

    @property
    def statuses(self):
        return self.registry.statuses(Choice("m"))

    @property
    def metrics(self):
        return MetricsPage(Figures({}, {}), self.registry.states, {}).text().decode()


@pytest.fixture(autouse=True)
def _as_in_the_server(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMILL_CACHE", str(tmp_path / "cache"))
    gc.freeze()  # a full collection of the tests' objects is slow
    yield
    gc.unfreeze()


@pytest.fixture
def numbered(old_output):
    return old_output / "versions"


def _damage(version):
    (version / "ArrayVariableStoreData").unlink()


@pytest.mark.parametrize(
    ("current", "policy", "default", "available"),
    [
        (1, {}, 1, {1}),
        (1, {"newest": 2}, 1, {1}),
        (2, {"newest": 2}, 2, {1, 2}),
        (1, {"newest": None}, 1, {1, 2}),
        (1, {"specific": (2, 9)}, 2, {2}),
        (1, {"labels": {"canary": 2}}, 1, {1, 2}),
    ],
)
def test_version_policies(old_output, current, policy, default, available):
    (old_output / "CURRENT").write_text(str(current))
    followed = Followed(old_output, **policy)
    assert (followed.answering(), followed.model.state.builds.keys()) == (default, available)


def test_config_keys_for_a_bundle_get_a_warning(numbered, caplog):
    Followed(numbered, Settings(changes=("myelin.weights=int8",)))
    assert "--set does nothing" in caplog.text


def test_version_numbers_fill_an_int64(numbered):
    (numbered / "2").rename(numbered / str(2**63 - 1))
    shutil.copytree(numbered / "1", numbered / str(2**63))
    assert Followed(numbered).answering() == 2**63 - 1


@pytest.mark.parametrize("fault", [shutil.rmtree, _damage])
def test_no_version_answers_in_place_of_a_pinned_one(numbered, caplog, fault):
    followed = Followed(numbered)
    fault(numbered / "1")
    followed.change(specific=(1,))
    assert followed.answering() is None
    assert "'specific' names it" in followed.statuses[1].error
    assert "'specific' names it" in caplog.text
    assert 'cellmill_version_unmet{label="",model="m",version="1"} 1.0' in followed.metrics
    followed.change(specific=())
    assert followed.answering() == 2
    assert "cellmill_version_unmet{" not in followed.metrics


def test_a_label_moves_only_once_its_version_is_loaded(numbered, monkeypatch):
    shutil.copytree(numbered / "1", numbered / "0")
    followed, meanwhile = Followed(numbered, labels={"stable": 1}), []
    load = followed.registry.load

    def slow_load(build):
        meanwhile.append((followed.answering("stable"), followed.statuses[0].state))
        load(build)

    monkeypatch.setattr(followed.registry, "load", slow_load)
    followed.change(labels={"stable": 0})
    assert (meanwhile, followed.answering("stable")) == ([(1, "LOADING")], 0)
    assert followed.statuses[1].state == "END"


@pytest.mark.parametrize("is_there", [False, True])
def test_a_label_stays_if_its_new_version_cannot_be_had(numbered, caplog, is_there):
    followed = Followed(numbered, labels={"stable": 1})
    if is_there:
        _damage(shutil.copytree(numbered / "1", numbered / "0"))
    for _ in range(2):
        followed.change(labels={"stable": 0})
    assert followed.answering("stable") == 1
    assert "the label 'stable' names it" in followed.statuses[0].error
    assert caplog.text.count("the label 'stable' names it") == 1
    assert 'cellmill_version_unmet{label="stable",model="m",version="0"} 1.0' in followed.metrics


@pytest.mark.parametrize("leaves_a_folder", [False, True])
def test_a_base_path_that_is_missing_for_a_moment_unloads_nothing(numbered, leaves_a_folder):
    followed = Followed(numbered, labels={"stable": 1})
    before = followed.registry.find(Choice("m", 1))
    away = numbered.rename(numbered.with_name("away"))
    if leaves_a_folder:
        numbered.mkdir()
    followed.change()
    assert (followed.answering(), followed.answering("stable")) == (2, 1)
    assert 'cellmill_model_stale{model="m"} 1.0' in followed.metrics
    away.replace(numbered)
    followed.change()
    assert followed.registry.find(Choice("m", 1)) is before
    assert 'cellmill_model_stale{model="m"} 0.0' in followed.metrics


def test_a_new_base_path_takes_over_once_it_has_a_version(numbered, tmp_path):
    followed = Followed(numbered)
    followed.change(location=str(tmp_path / "new"))
    assert (followed.answering(), followed.model.state.is_stale) == (2, True)
    shutil.copytree(numbered / "1", tmp_path / "new" / "7")
    followed.change()
    assert (followed.answering(), followed.statuses.keys()) == (7, {7})


def test_a_model_leaves_the_config_whatever_becomes_of_the_others(numbered, tmp_path):
    settings = Settings(file_system_poll_wait_seconds=0)
    catalog = Catalog(settings, registry := Registry(settings))
    kept, dropped = ModelConfig("kept", str(numbered)), ModelConfig("dropped", str(numbered))
    catalog.start([kept, dropped])
    try:
        lane = weakref.ref(registry.find(Choice("dropped")).endpoint("").lane)
        catalog.apply([ModelConfig("absent", str(tmp_path / "no")), replace(kept, specific=(1,))])
        assert registry.models.keys() == {"absent", "kept"}
        eventually(lambda: registry.find(Choice("kept")).number == 1 and lane() is None)
        catalog.apply([dropped])
        eventually(lambda: registry.states["dropped"].default == 2)
    finally:
        catalog.stop()
        catalog.join(240)


def test_many_refused_exports_do_not_delay_the_start(numbered, monkeypatch):
    def refuse(_converter, export, _baseline):
        tried.append(int(Path(export).name))
        raise ModelError("it has an unknown op")

    tried = []
    monkeypatch.setattr(Converter, "convert", refuse)
    for number in range(3, 8):
        (numbered / str(number)).mkdir()
        (numbered / str(number) / "saved_model.pb").touch()
    followed = Followed(numbered)
    assert (tried, followed.model.started.is_set(), followed.answering()) == ([7, 6, 5], True, None)
    followed.change()
    assert (tried, followed.answering()) == ([7, 6, 5, 4, 3], 2)


def test_a_text_model_is_not_ready_without_its_tokenizers_package(encoder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    followed = Followed(encoder)
    assert (followed.answering(), "tokenizers" in followed.statuses[1].error) == (None, True)


def test_workers_do_not_serve_a_model_with_state(kinds):
    followed = Followed(kinds, Settings(workers=2))
    assert followed.answering() is None
    assert "each worker would have its own" in followed.statuses[1].error


@pytest.mark.parametrize("name", ["saved_model.pb", "model.onnx", "Model.KERAS"])
def test_the_folder_of_one_model_is_not_waited_on(tmp_path, name):
    (tmp_path / name).touch()
    assert "cellmill convert" in str(Followed(tmp_path).model.fault)


def test_a_replaced_version_is_freed(old_output):
    followed = Followed(old_output)
    lane = weakref.ref(followed.registry.find(Choice("m")).endpoint("").lane)
    (old_output / "CURRENT").write_text("2")
    followed.change()
    assert (followed.answering(), lane()) == (2, None)


def test_an_output_at_a_url(old_output):
    followed = Followed(old_output.as_uri())
    assert followed.answering() == 1
    (old_output / "CURRENT").write_text("2")
    followed.change()
    assert followed.answering() == Followed(f"{old_output.as_uri()}/versions/2").answering() == 2


def test_a_poll_of_a_remote_folder_is_one_request(old_output, numbered, monkeypatch):
    for number in range(3, 366):
        (numbered / str(number)).mkdir()
    (numbered / "2").rename(numbered / "366")
    models, asked, ask = [Followed(p.as_uri()) for p in (numbered, old_output)], [], RemotePath._ask
    monkeypatch.setattr(RemotePath, "_ask", lambda *given: asked.append(given) or ask(*given))
    for followed in models:
        followed.change()
    assert ([followed.answering() for followed in models], len(asked)) == ([366, 1], 2)


def test_the_cache_serves_while_the_store_is_down(old_output, monkeypatch, caplog):
    url = old_output.as_uri()
    Followed(url, labels={"canary": 2})

    def down(place, _request):
        raise OSError(11, "is unavailable", "https://me:hunter2@store/m?signature=hunter2")

    with monkeypatch.context() as patch:
        patch.setattr(RemotePath, "_ask", down)
        followed = Followed(url, labels={"canary": 2})
        assert (followed.answering(), followed.answering("canary")) == (1, 2)
        assert "unavailable" in caplog.text and "hunter2" not in caplog.text
    (old_output / "CURRENT").write_text("2")
    followed.change()
    assert (followed.answering(), followed.model.state.is_stale) == (2, False)


@pytest.mark.parametrize(
    "location", ["/a/m", "/a/m/versions/3", "https://me:pw@host/m?sig=x", "s3://key:pw@m"]
)
def test_a_models_name_is_its_folders_and_holds_no_secret(location):
    assert name_for(location) == "m"
