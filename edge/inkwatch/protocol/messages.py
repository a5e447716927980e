"""The status, heartbeat, command, document and image messages. The result message is in `results`.

A sender calls `encode()` and a receiver calls `model_validate_json()`. Unknown keys are ignored and missing counts
default to 0, so that stations and the central server can be upgraded separately.
"""

import json
import operator
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, TypeAdapter, field_validator

from inkwatch.protocol.fields import Identifier, NonNegativeInt32, PositiveInt32, ReceivedString, Sha256

MAX_SEQUENCE = 2**62
MAX_DOCUMENT_BYTES = 2**29
MAX_PAPERS_PER_BATCH = 400
TEMPLATE_BYTE_COUNT = 136
_MAX_TEMPLATES_PER_PAPER = 16

StationState = Literal["online", "stopped", "offline"]
BrokerState = Literal["connected", "disconnected", "none"]
Stream = Literal["results", "images"]  # Each has its own sequence numbers.
ImageKind = Literal["scan", "heat", "chart", "page"]
PictureDetail = Literal["review", "full"]  # "review" yields the kinds scan, heat and chart, and "full" the kind page.
# "unencrypted" is "on_request" over a connection that has no TLS and is not on loopback. It refuses requests.
PicturePolicy = Literal["push", "on_request", "forbidden", "unencrypted"]
ANSWERING_POLICIES = ("push", "on_request")
PictureOutcome = Literal["sent", "unknown_paper", "scans_unavailable", "failed"]
DocumentName = Literal["roster", "assignments", "erasures"]
_Timestamp = Annotated[datetime, PlainSerializer(lambda time: time.isoformat(timespec="seconds"))]


def _build_optional_field() -> Any:
    """Return a field that is omitted from the payload while it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


class _Model(BaseModel):
    # Workers import these classes and never use them, so `defer_build` shortens their start.
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, serialize_by_alias=True, defer_build=True)


class _Message(_Model):
    def encode(self) -> str:
        """Return the MQTT payload."""
        # Unlike model_dump_json, json.dumps accepts the surrogates of a file name that is not UTF-8.
        return json.dumps(self.model_dump())


class SequenceRange(_Model):
    """The sequence numbers that a ledger has assigned in one stream. It is empty if `last` is below `first`."""

    first: PositiveInt32 = 1  # above 1 only in a forked ledger
    last: NonNegativeInt32 = 0
    kept_from: PositiveInt32 = 1  # the lowest number that the station can still resend


class StatusMessage(_Message):
    """The retained message on `Topic.STATUS`. The last will is `offline`, without any other field.

    The ranges of a `stopped` message are final, so they tell a subscriber what it lacks while the station is off.
    """

    state: StationState
    device: ReceivedString | None = _build_optional_field()
    ledger: Identifier | None = _build_optional_field()
    results: SequenceRange | None = _build_optional_field()
    images: SequenceRange | None = _build_optional_field()


class FileCounts(_Model):
    """The number of files in the ledger, by outcome."""

    total: int = 0
    read: int = 0
    rejected: int = 0
    duplicate: int = 0
    skipped: int = 0


class PaperCounts(_Model):
    """The number of papers in the ledger, by verdict."""

    total: int = 0
    one_hand: int = 0
    second_hand: int = 0
    inconclusive: int = 0
    rejected: int = 0


class ResultCounts(_Model):
    """The number of results in the outbox, by delivery state."""

    total: int = 0
    delivered: int = 0
    pending: NonNegativeInt32 = 0
    oversize: int = 0
    local: int = 0


class ReceiptCounts(_Model):
    """The number of results in the outbox, by whether a receipt covers them."""

    total: int = 0
    confirmed: int = 0
    unconfirmed: int = 0


class PageCounts(_Model):
    """The number of pages in the ledger's files."""

    total: int = 0
    used: int = 0
    blank: int = 0


class LedgerCounts(_Model):
    """A station's counts. In each group, the other fields add up to `total`."""

    files: FileCounts = FileCounts()
    papers: PaperCounts = PaperCounts()
    results: ResultCounts = ResultCounts()
    receipts: ReceiptCounts = ReceiptCounts()
    pages: PageCounts = PageCounts()


class RuntimeStatus(_Model):
    """The state of a running station that is not in its ledger."""

    station: ReceivedString | None = None
    device: ReceivedString | None = None
    waiting: NonNegativeInt32 = 0  # files that are not yet checked
    temporary: int = 0  # files with hidden or temporary names
    broker: BrokerState = "connected"
    problems: list[ReceivedString] = []
    single_page_papers: bool = False  # nearly every file has one page, and `papers.by` is not set


class DocumentState(_Model):
    """What a station holds of one document. See `documents`."""

    digest: Sha256 | None = None  # of the last version that arrived whole, even if it was refused
    error: ReceivedString | None = None  # why that version was refused
    is_pending: bool = Field(default=False, exclude_if=operator.not_)  # that version has not been applied yet
    receiving: Sha256 | None = None  # the digest of a version that has arrived in part
    received_bytes: NonNegativeInt32 = 0  # of that version
    max_message_bytes: PositiveInt32 = 60_000


class PictureReply(_Model):
    """The answer to a `PictureRequest`. With any `outcome`, the images that could be rendered are in the outbox."""

    paper_id: Identifier
    revision: PositiveInt32
    detail: PictureDetail
    outcome: PictureOutcome
    has_chart: bool = False
    # For the detail "full": the JSON values behind the result's `made_by.settings`, by key, if they are known.
    settings: dict[ReceivedString, ReceivedString] | None = _build_optional_field()


class PictureState(_Model):
    """Whether a station sends pictures, and its replies since the last heartbeat."""

    policy: PicturePolicy
    replies: list[PictureReply] = []


class Heartbeat(LedgerCounts, RuntimeStatus, _Message):
    """The periodic message on `Topic.HEARTBEAT`."""

    time: _Timestamp | None = None
    ledger: Identifier | None = None
    kept_from: PositiveInt32 = 1  # the lowest sequence number that the station can still resend
    sent_to: NonNegativeInt32 = 0  # the highest sequence number that the broker has acknowledged
    first_sequence: PositiveInt32 = 1  # above 1 only in a forked ledger
    unconfirmed_from: PositiveInt32 | None = None  # the lowest sequence number that no receipt covers
    images: SequenceRange | None = None  # `last` is the highest number that the broker has acknowledged
    wait_for_receipts: bool = False
    heartbeat_seconds: Annotated[float, Field(gt=0)] = 30
    documents: dict[str, DocumentState] = {}  # by `DocumentName`; only those that the station accepts
    pictures: PictureState | None = _build_optional_field()  # None if the station takes no `PictureRequest`
    has_templates: bool = Field(default=False, exclude_if=operator.not_)  # A `TemplateRequest` would yield some.


class Command(_Message):
    """A message to a station on `Topic.COMMANDS`, about the sequence numbers from `first` to `last` inclusive.

    Without `last`, `resend` extends to the newest result and `receipt` confirms only `first`.
    Without `ledger`, the command applies to whichever ledger the station has.
    A `resend` of results includes their images, and with `stream` set to "images" the numbers are those of image parts.
    A `receipt` with a `digest` confirms nothing unless that matches the station's `compute_receipt_digest`.
    """

    model_config = ConfigDict(validate_by_name=True)

    command: Literal["resend", "receipt"]
    first: int = Field(validation_alias="from", serialization_alias="from", ge=1, le=MAX_SEQUENCE)
    last: int | None = Field(default=None, validation_alias="to", serialization_alias="to", ge=1, le=MAX_SEQUENCE)
    ledger: str | None = None
    stream: Stream | None = _build_optional_field()
    digest: str | None = _build_optional_field()


class DocumentPart(_Message):
    """A message to a station on `Topic.COMMANDS`: the bytes from `offset` of a `Document` that has `size` bytes.

    `acknowledge` asks for an immediate heartbeat, which in turn requests the following parts.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    command: Literal["document"] = "document"
    name: DocumentName
    digest: Sha256
    size: int = Field(ge=1, le=MAX_DOCUMENT_BYTES)
    offset: NonNegativeInt32
    acknowledge: bool = False
    data: bytes

    def encode(self) -> str:
        """Return the MQTT payload, with `data` in URL-safe base64."""
        return self.model_dump_json()


class PictureRequest(_Message):
    """A message to a station on `Topic.COMMANDS`, which the server repeats until a heartbeat has its `PictureReply`.

    With `pages_digest`, only a result with that `compute_pages_digest` matches. An `urgent` request is served first.
    """

    command: Literal["pictures"] = "pictures"
    paper_id: Identifier
    revision: PositiveInt32
    detail: PictureDetail = "review"
    pages_digest: str | None = _build_optional_field()
    urgent: bool = False


class TemplateRequest(_Message):
    """A message to a station on `Topic.COMMANDS`: delete the templates of the results `stored`, and send more."""

    command: Literal["templates"] = "templates"
    stored: list[PositiveInt32] = []


class PaperTemplates(_Model):
    """The handwriting templates of one result, concatenated in `data`. `model` is its `made_by.models.writer`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    sequence: PositiveInt32
    paper_id: Identifier
    revision: PositiveInt32
    model: Identifier
    data: bytes

    @field_validator("data")
    @classmethod
    def _validate_length(cls, data: bytes) -> bytes:
        template_count, remainder = divmod(len(data), TEMPLATE_BYTE_COUNT)
        if remainder or not 1 <= template_count <= _MAX_TEMPLATES_PER_PAPER:
            raise ValueError(f"expected 1 to {_MAX_TEMPLATES_PER_PAPER} templates of {TEMPLATE_BYTE_COUNT} bytes")
        return data


class TemplateBatch(_Message):
    """A message on `Topic.TEMPLATES`, which answers a `TemplateRequest`."""

    papers: Annotated[list[PaperTemplates], Field(max_length=MAX_PAPERS_PER_BATCH)]

    def encode(self) -> str:
        """Return the MQTT payload, with each `data` in URL-safe base64."""
        return self.model_dump_json()


type StationCommand = Command | DocumentPart | PictureRequest | TemplateRequest

_COMMAND_ADAPTER: TypeAdapter[StationCommand] = TypeAdapter(
    Annotated[StationCommand, Field(discriminator="command")], config=ConfigDict(defer_build=True)
)


def parse_command(payload: bytes) -> StationCommand:
    """Parse a message on `Topic.COMMANDS`. Raise `ValidationError` if it is malformed."""
    return _COMMAND_ADAPTER.validate_json(payload)


class ImagePart(_Message):
    """A message on `Topic.IMAGES`. The `data` of parts 1 to `parts`, concatenated, is one encoded image.

    `rendering` distinguishes versions of an image whose parts must not be mixed.
    """

    model_config = ConfigDict(validate_by_name=True, ser_json_bytes="base64", val_json_bytes="base64")

    schema_version: Literal[1] = Field(default=1, alias="schema")
    station: str
    paper_id: Identifier
    revision: PositiveInt32
    page: PositiveInt32
    kind: ImageKind
    part: PositiveInt32
    parts: PositiveInt32
    rendering: Identifier | None = _build_optional_field()
    ledger: Identifier | None = _build_optional_field()
    sequence: PositiveInt32 | None = _build_optional_field()
    data: bytes

    def encode(self) -> str:
        """Return the MQTT payload, with `data` in URL-safe base64."""
        return self.model_dump_json()
