from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from conversions import INPUT, OUTPUT, STAGES, X, expected, report_of

from cellmill.base.errors import VerificationError
from cellmill.pipeline import convert
from cellmill.pipeline.report.page import templates

HOSTILE = '<script src="x">&amp;"\x1b[31m'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def draw(nodes):
    return Page(templates().get_template("graph.svg").render(cell={"nodes": nodes, "outputs": []}))


def read(result):
    return Page(Path(result["report"]).read_text()), report_of(result)


def test_the_page_is_self_contained_and_names_stay_text(config):
    result = convert(config, {"name": "<b>old", "source.aliases": {INPUT: HOSTILE}})
    page, report = read(result)
    assert {key: report[key] for key in result} == result
    assert HOSTILE in report["model"]["signatures"]["serving_default"]["inputs"]
    assert not {"script", "b", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & set(dict(page.attributes))
    assert '<script src="x">&amp;"\\x1b[31m' in page.text and "\x1b" not in page.text
    assert all(word in page.text for word in [*STAGES, "matmul", "finite_weights", "KiB"])
    assert page.tags.count("rect") == sum(len(cell["nodes"]) for cell in report["model"]["cells"])


def test_a_failed_verification_keeps_its_report(tmp_path, config, out):
    np.savez(tmp_path / "case.npz", **{f"in/{INPUT}": X, f"out/{OUTPUT}": expected(1) + 0.5})
    with pytest.raises(VerificationError) as caught:
        convert(config, {"verify.cases": tmp_path / "case.npz"})
    page, report = read(caught.value.result)
    assert (report["status"], report["verification"]["passed"]) == ("refused", False)
    assert "5.00e-01" in page.text and not (out / "versions").exists()


def test_no_two_nodes_are_drawn_in_one_place():
    random = np.random.default_rng(0)
    nodes = [
        {"op": "add", "label": "", "type": "", "depth": 0, "inputs": inputs.tolist()}
        for index in range(200)
        for inputs in [random.integers(index or 1, size=index % 3)]
    ]
    places = [value for name, value in draw(nodes).attributes if name == "transform"]
    assert len(set(places)) == len(nodes)


def test_a_long_label_is_shortened_in_its_box_and_whole_in_its_tooltip():
    label = f"matmul {HOSTILE * 9}/dense_12"
    page = draw([{"op": "matmul", "label": label, "type": "f", "depth": 0, "inputs": []}])
    tooltip, shown, _ = filter(None, map(str.strip, page.text.splitlines()))
    assert tooltip == f"{label}: f".replace("\x1b", "\\x1b") and "script" not in page.tags
    assert shown == "matmul <scr…1m/dense_12"
