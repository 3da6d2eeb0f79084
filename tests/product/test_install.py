"""cellmill as users install it, outside the checkout."""

import itertools
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from commands import run
from flat_models import bundle_of
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from shared_data import ROOT, TAGGER

SENTENCE = "The dog is sleeping .\n"
TAGS = ["DT", "NN", "VBZ", "VBG", "."]  # as the original DRAGNN gives them


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of what the checkout would commit."""
    folder = tmp_path_factory.mktemp("repository")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, names.split("\0")):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    run("git", *identity, "commit", "-qm", "Everything", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "-o", folder, repository)
    (path,) = folder.glob("*.whl")
    return path


def needed(requirements):
    """The installed distributions behind some requirements, and those that they need."""
    found, waiting = {}, list(map(Requirement, requirements))
    while waiting:
        each = waiting.pop()
        name = canonicalize_name(each.name)
        if name not in found and (each.marker is None or each.marker.evaluate({"extra": ""})):
            found[name] = metadata.distribution(name)
            waiting += map(Requirement, found[name].requires or ())
    return found


def environment(folder, package, requirements):
    """A new environment with `package`, and links to the declared requirements alone."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for distribution in needed(requirements).values():
        for top in {path.parts[0] for path in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    python = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install"]
    run(*pip, "--quiet", "--no-deps", "--no-compile", package, env=outside())
    return folder / "bin"


def outside(**variables):
    return {**{k: v for k, v in os.environ.items() if k != "PYTHONPATH"}, **variables}


def tags(cellmill, bundle, **options):
    lines = run(cellmill, "annotate", bundle, input=SENTENCE, **options).splitlines()
    return [line.split("\t")[4] for line in lines if line[:1].isdigit()]


def test_the_wheel_has_every_module_and_the_example(repository, wheel):
    packaged = set(zipfile.ZipFile(wheel).namelist())
    folders = [path.parent for path in repository.glob("*/py.typed")]
    files = [path for folder in folders for path in folder.rglob("*.py")]
    files += [path for path in (repository / "configs").rglob("*") if path.is_file()]
    assert len(folders) >= 13
    assert {f"cellmill/{path.relative_to(repository).as_posix()}" for path in files} <= packaged


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_example_converts_without_tensorflow(origin, repository, wheel, tmp_path):
    package = wheel if origin == "wheel" else f"git+file://{repository}"
    scripts = environment(tmp_path / "venv", package, metadata.requires("cellmill"))
    work = tmp_path / "work"
    work.mkdir()
    for name in ("pipeline", "runtime", "graph", "base"):
        (work / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')\n")
    options = {"cwd": work, "env": outside(PYTHONPATH=str(work))}
    probe = "from importlib.util import find_spec; print(find_spec('tensorflow'))"
    assert run(scripts / "python", "-c", probe, **options) == "None\n"
    run(scripts / "cellmill", "convert", "--example", "--output", "out", **options)
    assert tags(scripts / "cellmill", "out", **options) == TAGS


def test_the_runtime_alone_is_small_and_needs_neither_jax_nor_luigi(repository, tmp_path):
    project, whole = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT / "runtime-only", ROOT)
    )
    requirements = project["dependencies"]
    assert project["version"] == f"{whole['version']}+runtime"
    declared = {*whole["dependencies"], *itertools.chain(*whole["optional-dependencies"].values())}
    assert {each.partition(";")[0] for each in requirements} <= declared
    distributions = needed(requirements)
    assert not {"jax", "luigi"} & distributions.keys()
    files = [each.locate() for found in distributions.values() for each in found.files]
    assert sum(path.stat().st_size for path in files if path.exists()) < 180e6
    package = f"git+file://{repository}#subdirectory=runtime-only"
    scripts = environment(tmp_path / "venv", package, requirements)
    refusal = subprocess.run(
        [scripts / "cellmill", "convert", "--example"],
        capture_output=True,
        text=True,
        env=outside(),
    )
    assert refusal.returncode == 2 and "runtime alone" in refusal.stderr
    bundle = bundle_of(TAGGER, tmp_path / "out")
    assert tags(scripts / "cellmill", bundle, env=outside()) == TAGS
    assert "rnn: myelin" in run(scripts / "cellmill", "inspect", bundle, env=outside())
