import runpy

from shared_data import ROOT


def test_the_table_of_ops_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "ops_table.py"))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert "`Conv2D`" in written
    assert written == generator["page"](), "run: python docs/ops_table.py"
