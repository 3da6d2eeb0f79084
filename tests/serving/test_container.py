"""The container image and the Kubernetes example, as far as they can be run with no engine."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import yaml
from commands import run
from servers import serving
from shared_data import ROOT

FOLDER = ROOT / "runtime-only"


def _instruction(name):
    return re.findall(rf"(?m)^{name} (.*)", (FOLDER / "Dockerfile").read_text())[-1]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The files of the wheel, built from only those that Docker would be given."""
    folder = tmp_path_factory.mktemp("image")
    for name in re.findall(r"(?m)^!(.*)", (FOLDER / "Dockerfile.dockerignore").read_text()):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=ignore)
    run(sys.executable, "-m", "build", "--wheel", "-o", folder, folder / "source" / FOLDER.name)
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def python(image, tmp_path):
    """An interpreter with the wheel and this one's packages, but not the checkout."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    packages = [each for each in sys.path if each.endswith("site-packages")]
    (site / "image.pth").write_text("\n".join([str(image), *packages]))
    return tmp_path / "venv" / "bin" / "python"


@pytest.mark.exhaustive
def test_the_wheel_has_no_converter_and_says_so(image, python, old_output):
    def cellmill(*words):
        command = [python, "-P", "-m", "cellmill.cli.main", *words]
        return subprocess.run(command, capture_output=True, text=True)

    folders = {path.name for path in (image / "cellmill").iterdir()}
    assert not folders & {"compat", "frontends", "pipeline", "stages"}
    assert "serve" in cellmill("--help").stdout
    assert "Signatures" in cellmill("inspect", old_output).stdout
    for words in (["convert", "--example"], ["rollback", old_output], ["inspect", "model.keras"]):
        refusal = cellmill(*words)
        assert (refusal.returncode, "runtime alone" in refusal.stderr) == (2, True)


@pytest.mark.exhaustive
def test_the_kubernetes_example_serves_and_drains(python, encoder, tmp_path, monkeypatch):
    deployment, _ = yaml.safe_load_all((FOLDER / "kubernetes.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert int(_instruction("USER").partition(":")[0]) > 0
    assert {str(port["containerPort"]) for port in container["ports"]} == {
        *_instruction("EXPOSE").split()
    }
    assert json.loads(_instruction("ENTRYPOINT")) == ["cellmill", "serve", "--host=0.0.0.0"]
    monkeypatch.setattr(sys, "executable", str(python))
    with serving(tmp_path, encoder.parents[1].as_uri(), *container["args"][1:]) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server.send(container[probe]["httpGet"]["path"])[0] == 200
        assert server.send("/v1/embeddings", json.dumps({"model": "out", "input": "a"}))[0] == 200
        server.process.terminate()
        assert server.process.wait(240) == 0
