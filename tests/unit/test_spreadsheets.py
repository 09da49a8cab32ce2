"""CSV and XLSX exports."""

import pandas as pd
from openpyxl import load_workbook

from npubook.report import spreadsheets


def test_exports_escape_text_that_starts_like_formula(tmp_path):
    table = pd.DataFrame({"a": ["=1+1"]})
    (tmp_path / "a.xlsx").write_bytes(spreadsheets.render_xlsx(table))
    assert load_workbook(tmp_path / "a.xlsx").active["A2"].data_type == "s"
    assert "'=1+1" in spreadsheets.render_csv(table)
