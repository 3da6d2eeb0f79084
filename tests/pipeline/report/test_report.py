from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from conversions import INPUT, OUTPUT, STAGES, X, expected, report_of
from flat_models import FlatModel

from cellmill.base.errors import VerificationError
from cellmill.pipeline import convert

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
    assert "Quality was not checked" in page.text


def test_a_failed_verification_keeps_its_report(tmp_path, config, out):
    np.savez(tmp_path / "case.npz", **{f"in/{INPUT}": X, f"out/{OUTPUT}": expected(1) + 0.5})
    with pytest.raises(VerificationError) as caught:
        convert(config, {"verify.cases": tmp_path / "case.npz"})
    page, report = read(caught.value.result)
    assert (report["status"], report["verification"]["passed"]) == ("refused", False)
    assert "5.00e-01" in page.text and not (out / "versions").exists()


def test_the_chart_ranks_layers_by_their_work(tmp_path, out):
    flat = FlatModel()
    flat.input("x", [None, 8])
    previous, widths = "x", {"narrow": (8, 16), "<script>": (16, 512), "head": (512, 4)}
    for index, (name, shape) in enumerate(widths.items()):
        weights = flat.variable(f"w{index}", np.full(shape, 0.1, "float32"))
        previous = flat.op("MatMul", previous, weights, name=name, T=np.float32)
    flat.signature(["x"], {"y": previous})
    source = flat.save(tmp_path / "flat")
    page, report = read(convert({"source": source, "output": out, "xla": "none"}))
    (cell,) = report["model"]["cells"]
    assert list(cell["layers"]) == ["<script>", "head", "narrow"]
    assert cell["layers"]["<script>"] == pytest.approx(16 * 512 / (8 * 16 + 16 * 512 + 512 * 4))
    assert "79.0%" in page.text and "script" not in page.tags
