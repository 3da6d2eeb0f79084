"""Checks the manual: its examples run, its links lead somewhere, and it names every command.

The examples are the public surface. A page's blocks run in order, in a folder that has only
examples/ and configs/. After the language, a fence says what is done with its block:

    run           It runs. A `text output` block after it shows some of its lines, in order,
                  with `...` for any text.
    file=NAME     It is saved.
    needs=WHAT    It cannot run here, as it needs a cluster, say. Python is still compiled.

A bare `yaml` block is part of a config, and its keys are checked. `$MODEL` is a small SavedModel
with the input `features`.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from commands import run
from flat_models import dense_model, dense_weights
from servers import free_ports
from shared_data import ROOT

from cellmill.cli import main, serve

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) (run|output|file=\S+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ANY_BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMANDS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
# An HTTP error fails the block, a slow start does not, and the server ends with the block.
AROUND_SERVER = """
curl() { command curl --fail --noproxy '*' "$@" --retry 300 --retry-delay 1; }
trap 'kill $(jobs -p); wait' EXIT
"""


def _on_a_free_port(script):
    if "cellmill serve" not in script:
        return script
    (port,) = free_ports(1)
    script = script.replace("cellmill serve", "cellmill serve --port=0 --rest_api_port=8501")
    return AROUND_SERVER + script.replace("8501", str(port))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
@pytest.mark.exhaustive
def test_the_examples_run(page, tmp_path):
    model = dense_model(tmp_path / "model", dense_weights(inputs=20, outputs=5), x="features")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {**os.environ, "PATH": path, "MODEL": str(model)}
    variables["CELLMILL_CACHE"] = str(tmp_path / "cache")
    work = tmp_path / "work"
    work.mkdir()
    for name in ("examples", "configs"):
        shutil.copytree(ROOT / name, work / name)
    if re.search(r"(?m)^ *original +matches", page.read_text()):
        variables["WITH_ORIGINALS"] = "1"
    printed = ""
    for language, action, text in BLOCK.findall(page.read_text()):
        if action == "output":
            assert _shows(text, printed), printed
        elif action == "run":
            printed = run(*COMMANDS[language], _on_a_free_port(text), cwd=work, env=variables)
        else:
            target = work / action.removeprefix("file=")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text)


def _shows(shown, printed):
    """Whether the shown lines are among the printed ones, in order. Spacing does not count."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    patterns = (
        ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        for line in shown.splitlines()
        if line.strip() not in ("", "...")
    )
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


def test_shown_output_must_be_printed_in_order():
    assert _shows("a  1.2...\nc", "a 1.25\nb\nc\n")
    assert not _shows("a 1.3...", "a 1.25\n")
    assert not _shows("c\na", "a\nc\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_goes_unchecked(page):
    schema = json.loads((ROOT / "configs" / "schema.json").read_text())
    for language, action, text in ANY_BLOCK.findall(page.read_text()):
        assert action or language not in COMMANDS, f"say run, file= or needs= of:\n{text}"
        if language == "python":
            compile(text, page.name, "exec")
        if language == "yaml" and not action:
            whole = {"source": "model", "output": "out", **yaml.safe_load(text)}
            jsonschema.validate(whole, schema)


def _prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def _anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", _prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", _prose(page)):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def _missing(words, page):
    quoted = " ".join(re.findall(r"`([^`]*)`", _prose(ROOT / "docs" / page)))
    return set(words) - set(re.findall(r"[\w-]+", quoted))


def test_every_command_and_server_flag_is_described():
    flags = [name for option in serve.command.params for name in option.opts if name[0] == "-"]
    assert _missing(main.COMMANDS, "commands.md") == set()
    assert _missing(flags, "serving.md") <= {"--debug"}
