from datetime import UTC, datetime

from inkwatch.errors import Reason
from inkwatch.protocol.received_results import ResultMessage
from inkwatch.protocol.results import Page, Passage, Place, Provenance, ReaderError, Result, SourceFile, Unchecked

RESULT = Result(
    station="room-12",
    paper_id="p",
    revision=2,
    replaces=["q"],
    ledger="09f2fd",
    sequence=3,
    batch="day-1",
    verdict="second_hand",
    reason=Reason.POOR_SCAN,
    message="a message",
    score=0.9,
    threshold=0.5,
    files=[SourceFile(name="day-1/0007.tif", sha256="ab")],
    pages=[
        Page(number=1, width=20, height=30, dpi=300, dpi_measured=False, rotation=90, blank=False, file=0, file_page=1)
    ],
    regions=[Passage(page=1, box=(1, 2, 3, 4), score=0.9)],
    reference=[Place(page=1, box=(5, 6, 7, 8))],
    not_checked=[Unchecked(page=1, box=(9, 10, 11, 12), upside_down=True, reason="print")],
    reader_errors=[ReaderError(page=1, analysis="text", message="a message")],
    device="cpu",
    made_by=Provenance(version="1", models={}, settings="cd"),
    checked_at=datetime(2026, 6, 1, tzinfo=UTC),
)


def test_result_message_from_result_receives_every_field_it_declares():
    message = ResultMessage.model_validate_json(RESULT.model_dump_json())
    # A key that the sender renames is left unset here, instead of failing validation.
    for received in (message, message.files[0], message.pages[0], message.not_checked[0], message.reader_errors[0]):
        assert received.model_fields_set == set(type(received).model_fields)
    assert message.regions[0].box == RESULT.regions[0].box
    assert message.reference[0].box == RESULT.reference[0].box
