"""Runs the manual's examples, a page's blocks in order in one folder that has only examples/.

A block is run if its fence says `sh run` or `python run`, and saved if it says `file=NAME`.
`$MODEL` is a small SavedModel with the input `features`, and `$CHECKOUT` the repository.
"""

import os
import re
import sys
from pathlib import Path

import pytest
from commands import run
from flat_models import dense_model, dense_weights
from shared_data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) (run|file=\S+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMANDS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
@pytest.mark.exhaustive
def test_the_examples_run(page, tmp_path):
    model = dense_model(tmp_path / "model", dense_weights(inputs=20, outputs=5), x="features")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {**os.environ, "PATH": path, "MODEL": str(model), "CHECKOUT": str(ROOT)}
    work = tmp_path / "work"
    work.mkdir()
    (work / "examples").symlink_to(ROOT / "examples")
    for language, action, text in BLOCK.findall(page.read_text()):
        if action != "run":
            target = work / action.removeprefix("file=")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text)
            continue
        run(*COMMANDS[language], text, cwd=work, env=variables)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(
        r"\]\(([^)#:]+)(?:#[^)]*)?\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    )
    assert [link for link in links if not (page.parent / link).exists()] == []
