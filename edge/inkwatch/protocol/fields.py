"""Constrained field types. Their limits are those of the central database's columns."""

from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo

MAX_TEXT_LENGTH = 500


def _truncate_text(text: str) -> str:
    """Limit `text` to `MAX_TEXT_LENGTH` characters, and replace NUL, which PostgreSQL cannot store."""
    return text.replace("\0", "\ufffd")[:MAX_TEXT_LENGTH]


def _truncate_received_text(text: str, info: ValidationInfo) -> str:
    return _truncate_text(text) if info.mode == "json" else text


PositiveInt32 = Annotated[int, Field(ge=1, lt=2**31)]
NonNegativeInt32 = Annotated[int, Field(ge=0, lt=2**31)]
Identifier = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,200}$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
TruncatedString = Annotated[str, AfterValidator(_truncate_text)]
# The sender keeps the whole text. It is truncated only when a payload is parsed.
ReceivedString = Annotated[str, AfterValidator(_truncate_received_text)]
