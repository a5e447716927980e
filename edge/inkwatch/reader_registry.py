"""The table of readers. It imports only the standard library, so every layer can use it."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

# Not a `type` statement: pydantic would give the alias a definition of its own in JSON schemas.
AnalysisName = Literal["formulas", "sums", "text"]


@dataclass(frozen=True, kw_only=True)
class ReaderSpec:
    """The names of one reader and the location of its implementation."""

    analysis: AnalysisName  # a value of the `analyses` setting
    command: str  # the argument of `inkwatch read`
    result_field: str  # the field of `Readings` that the reader fills
    model_names: tuple[str, ...]  # stems of the ONNX files; the `text.script` setting selects among those of text
    factory_path: str  # `module:function`

    def import_factory(self) -> Callable[..., Any]:
        """Import the reader's module and return its `inkwatch.reading.interface.ReaderFactory`."""
        return pkgutil.resolve_name(self.factory_path)


READER_SPECS: dict[str, ReaderSpec] = {
    spec.analysis: spec
    for spec in (
        ReaderSpec(
            analysis="formulas",
            command="formula",
            result_field="formulas",
            model_names=("formulas", "formulas_cells", "formulas_decoder"),
            factory_path="inkwatch.reading.formulas.reader:create_reader",
        ),
        ReaderSpec(
            analysis="sums",
            command="sums",
            result_field="exercises",
            model_names=("exercises", "sums", "sums_cells", "sums_decoder"),
            factory_path="inkwatch.reading.sums.reader:create_reader",
        ),
        ReaderSpec(
            analysis="text",
            command="text",
            result_field="lines",
            model_names=("lines", "han", "han_classes"),
            factory_path="inkwatch.reading.text.reader:create_reader",
        ),
    )
}
