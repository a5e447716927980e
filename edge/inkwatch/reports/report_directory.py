"""Writes report items to the directory that `--report` names."""

from functools import cache
from pathlib import Path
from typing import Any

from inkwatch.errors import InkwatchError
from inkwatch.reports.records import FormulaTableHeading, FormulaTableRow, ReportFile, ReportItem

_FORMULA_TABLE_NAME = "formulas.html"


@cache
def _load_table_macros() -> Any:
    import jinja2  # Only `read formula --report` pays for this import.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("inkwatch.reports"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(_FORMULA_TABLE_NAME).module


class ReportDirectory:
    """An output directory, which is created if necessary. The formulas of all inputs go into one HTML file."""

    def __init__(self, path: Path) -> None:
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InkwatchError(f"cannot create the report directory {path}: {error.strerror}") from error
        self._path = path
        self._has_formula_table = False

    def save_item(self, item: ReportItem) -> None:
        match item:
            case ReportFile():
                self._write_file(item.name, item.content, mode="wb")
            case FormulaTableHeading():
                self._append_to_table(_load_table_macros().file_heading(item))
            case FormulaTableRow():
                self._append_to_table(_load_table_macros().formula_row(item))

    def finish(self) -> None:
        """Write the end of the formula table, if there is one."""
        if self._has_formula_table:
            self._append_to_table(_load_table_macros().document_end())

    def _append_to_table(self, html: str) -> None:
        if not self._has_formula_table:
            self._write_file(_FORMULA_TABLE_NAME, _load_table_macros().document_start().encode(), mode="wb")
            self._has_formula_table = True
        self._write_file(_FORMULA_TABLE_NAME, html.encode(), mode="ab")

    def _write_file(self, name: str, content: bytes, mode: str) -> None:
        path = self._path / name
        try:
            with path.open(mode) as file:
                file.write(content)
        except OSError as error:
            raise InkwatchError(f"cannot write {path}: {error.strerror}") from error
