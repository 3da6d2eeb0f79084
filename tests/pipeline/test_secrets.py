"""No secret of a URL is stored, logged or printed, and no cell of the user's data is stored."""

import json
import shutil
import sys
import traceback

import numpy as np
import pytest
from commands import invoke, luigi
from conversions import INPUT, OUTPUT, X, expected, seed_of
from web_servers import Reply, serving

from cellmill.base.errors import CellmillError, InputError
from cellmill.base.urls import redacted
from cellmill.pipeline import convert
from cellmill.stages import gate

pytestmark = pytest.mark.usefixtures("short_pauses")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:SECRET@h/m.keras", "https://***@h/m.keras"),
        ("https://SECRET@h/m", "https://***@h/m"),
        ("sftp://me:S E/CR@ET@h:22/m: is absent", "sftp://***@h:22/m: is absent"),
        ("at https://h/m?X-Amz-Signature=SE/CRET&a=b: failed", "at https://h/m?***: failed"),
        ("url='zip://m::https://:SECRET@h/a.zip?SECRET'", "url='zip://m::https://***@h/a.zip?***'"),
        ("http://h:80/a@b and hf://a/b@v1", "http://h:80/a@b and hf://a/b@v1"),
        ("abfs://box@me.dfs.core.windows.net/m", "abfs://box@me.dfs.core.windows.net/m"),
        ("s3://b: is it you@example.com? yes", "s3://b: is it you@example.com? yes"),
    ],
)
def test_what_is_hidden(text, shown):
    assert redacted(text) == shown


@pytest.fixture
def web(tmp_path, model):
    """Serves the model and the gate's data, but only with both secrets."""
    shutil.make_archive(tmp_path / "model", "zip", model)
    np.savez(tmp_path / "labels.npz", **{f"in/{INPUT}": X, f"out/{OUTPUT}": expected(1)})

    def answer(request):
        name, _, query = request.path[1:].partition("?")
        if query != "sig=SECRET2" or "Authorization" not in request.headers:
            return Reply(403)
        if not (tmp_path / name).is_file():
            return Reply(404 if name != "busy.zip" else 503)
        return Reply(200, (tmp_path / name).read_bytes(), {"ETag": f'"{name}"'})

    with serving(answer) as server:
        yield server.url.replace("//", "//me:SECRET1@") + "/{}?sig=SECRET2"


def stored(*folders):
    files = [path for folder in folders for path in folder.rglob("*")]
    return b"".join(bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in files)


def test_a_run_with_a_secret_source_and_secret_data(tmp_path, out, web):
    metric = f"gate.metrics=[{{name: mean_error, floor: 0.01, data: '{web.format('labels.npz')}'}}]"
    arguments = [web.format("model.zip"), "-o", out, "--xla=none", "--set", metric, "--debug"]
    said = invoke("convert", *arguments, "--json").output
    assert seed_of(out) == 1 and "on labels.npz: passed (floor 0.01)" in said
    said += invoke("versions", out).output + invoke("inspect", web.format("model.zip")).output
    assert "/model.zip" in said and "SECRET" not in said
    assert b"SECRET" not in stored(out, tmp_path / "cache")


@pytest.mark.parametrize("name", ["absent.zip", "busy.zip", "labels.npz"])
def test_failures(out, web, name, caplog):
    url = web.format(name)
    caplog.set_level("DEBUG", "cellmill")
    with pytest.raises(CellmillError) as caught:
        convert({"source": url, "output": out})
    said = "".join(traceback.format_exception(caught.value)) + str(caught.value.result)
    said += invoke("convert", url, code=2).output + caplog.text
    assert name in said and "SECRET" not in said


def test_what_an_older_release_stored_is_not_printed(config, out):
    convert(config)
    file = out / "versions" / "1" / "provenance.json"
    old = json.loads(file.read_text()) | {"source": "https://me:SECRET@h/m.zip?SECRET"}
    file.unlink(), file.write_text(json.dumps(old))
    said = invoke("versions", out).output + invoke("versions", out, "--json").output
    assert "h/m.zip" in said and "SECRET" not in said


def test_luigis_log(config, out, web):
    arguments = [
        "--config",
        config,
        "--overrides",
        json.dumps([f"source={web.format('model.zip')}"]),
    ]
    done = luigi("--module", "cellmill.pipeline", "cellmill.Convert", *arguments)
    assert seed_of(out) == 1 and "SECRET" not in done.stderr


def test_a_cell_that_cannot_be_read_is_quoted_only_to_the_user(config, out, monkeypatch):
    def check(*_):
        raise InputError("holdout.csv: row 3: 'Jane' is no number")

    monkeypatch.setattr(gate, "check", check)
    assert "Jane" in invoke("convert", config, code=2).output
    assert b"cannot be read" in stored(out / "reports") and b"Jane" not in stored(out)


@pytest.mark.parametrize(
    ("url", "module"), [("s3://b/m", "s3fs"), ("http://127.0.0.1/m", "aiohttp")]
)
def test_a_missing_package_names_the_extra(out, monkeypatch, s3, url, module):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    extra = url.partition(":")[0]
    assert f"cellmill[{extra}]" in invoke("convert", url, "-o", out, code=2).output
