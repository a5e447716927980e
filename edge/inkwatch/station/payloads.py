"""Turns a stored message into the payload to publish, within a size limit."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from inkwatch.protocol.results import Readings, Result, Unchecked
from inkwatch.station.outbox import PendingMessage

_STUB_MESSAGE = "too long to send: run `inkwatch export` on the station"
_MAX_STUB_TEXT_LENGTH = 40


class Payload(NamedTuple):
    """The bytes to publish. If `is_stub`, they hold little more than the result's identity and verdict."""

    data: bytes
    is_stub: bool = False


def _merge_unchecked_regions(regions: Iterable[Unchecked]) -> list[Unchecked]:
    """Return one bounding box for each page and reason."""
    groups = defaultdict(list)
    for region in regions:
        groups[region.page, region.reason].append(region)
    merged = []
    for group in groups.values():
        lefts, tops, rights, bottoms = zip(*(region.box for region in group), strict=True)
        merged.append(group[0].model_copy(update={"box": (min(lefts), min(tops), max(rights), max(bottoms))}))
    return merged


def _iter_versions(result: Result, updates: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """Apply `updates` cumulatively, and yield the payload after each."""
    for update in updates:
        result = result.model_copy(update={**update, "abridged": True})
        yield result.model_dump_json().encode()


def _iter_shorter_payloads(data: bytes) -> Iterator[Payload]:
    """Yield successively shorter versions of a result. Those before the stubs keep the flagged regions."""
    result = Result.model_validate_json(data)
    formulas = result.formulas and [formula.model_copy(update={"symbols": []}) for formula in result.formulas]
    lines = result.lines and [line.model_copy(update={"characters": []}) for line in result.lines]
    no_readings = dict.fromkeys(Readings.model_fields)
    abridgments: list[dict[str, Any]] = [
        {"formulas": formulas, "lines": lines},
        no_readings | {"reader_errors": result.reader_errors},
        {"not_checked": _merge_unchecked_regions(result.not_checked)},
        {"superseded": []},
        {"pages": []},
    ]
    yield from map(Payload, _iter_versions(result, abridgments))

    first_file = result.files[0]
    no_regions: dict[str, Any] = {name: [] for name in ("pages", "regions", "reference", "not_checked")}
    stubs: list[dict[str, Any]] = [
        no_readings | no_regions | {"files": [first_file], "message": _STUB_MESSAGE},
        {
            "files": [first_file.model_copy(update={"name": first_file.name[-_MAX_STUB_TEXT_LENGTH:]})],
            "batch": result.batch[:_MAX_STUB_TEXT_LENGTH],
            "copy_of": result.copy_of and result.copy_of[-_MAX_STUB_TEXT_LENGTH:],
            "made_by": result.made_by.model_copy(update={"models": {}}),
        },
    ]
    for stub in _iter_versions(result, stubs):
        yield Payload(stub, is_stub=True)


def _label_message(message: PendingMessage, station_id: str, ledger_id: str) -> bytes:
    """Return the payload with the station's current name and ledger ID, which may have changed since it was stored."""
    labels: dict[str, Any] = {"station": station_id, "ledger": ledger_id}
    if message.key.is_image:
        labels["sequence"] = message.image_sequence
    fields = json.loads(message.payload)
    if labels.items() <= fields.items():
        return message.payload.encode()
    return json.dumps(fields | labels, ensure_ascii=False, separators=(",", ":")).encode()


def build_payload(
    message: PendingMessage, *, station_id: str, ledger_id: str, max_bytes: int, force_stub: bool = False
) -> Payload | None:
    """Return the longest version of `message` that fits in `max_bytes`, or None. Only results can be shortened."""
    data = _label_message(message, station_id, ledger_id)
    if len(data) <= max_bytes and not force_stub:
        return Payload(data)
    if message.key.is_image:
        return None
    payloads = (payload for payload in _iter_shorter_payloads(data) if payload.is_stub or not force_stub)
    return next((payload for payload in payloads if len(payload.data) <= max_bytes), None)
