"""Exporting a table as CSV or xlsx for Excel in a Chinese locale, without any string being evaluated as a formula."""

import io

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils import get_column_letter


def render_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV, with an apostrophe before each string that Excel would evaluate as a formula.

    The text starts with a byte order mark, without which Excel does not decode it as UTF-8.
    """
    return "\ufeff" + table.replace(r"^([=+@\t\r-])", r"'\1", regex=True).to_csv(index=False, lineterminator="\r\n")


def render_xlsx(table: pd.DataFrame) -> bytes:
    """Return `table` as an xlsx file with an auto-filter and with its header row and first column frozen."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("npubook")
    sheet.freeze_panes = "B2"
    sheet.auto_filter.ref = f"A1:{get_column_letter(table.shape[1])}{len(table) + 1}"
    for index in range(table.shape[1]):
        sheet.column_dimensions[get_column_letter(index + 1)].width = 20 if index else 60

    def create_cell(value: object) -> object:
        """Return `value`, or a string-typed cell if it starts with `=`, so that it is not stored as a formula."""
        if not (isinstance(value, str) and value.startswith("=")):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        return cell

    for row in [list(table.columns), *table.to_numpy().tolist()]:
        sheet.append(list(map(create_cell, row)))
    workbook.save(content := io.BytesIO())
    return content.getvalue()
