from dataclasses import replace

import numpy as np
import pytest

from inkwatch.reading.sequence_recognizer import Alternative, RecognizedToken, Transcript
from inkwatch.reading.sums.grading import grade_transcript
from inkwatch.reading.sums.grammar import END

VOCABULARY = [END, *"0123456789+×=<,─\n"]


def build_transcript(text, rivals=None):
    """Return a transcript of `text`, in which a space is an empty column and rows are aligned at their right ends.

    `rivals` maps the index of a token to another token and its probability at that step.
    """
    entries = [
        (token, index - len(row)) for row in text.split("\n") for index, token in enumerate(row + "\n") if token != " "
    ][:-1]
    tokens, token_xs = zip(*entries, strict=True)
    probabilities = np.full((len(tokens) + 1, len(VOCABULARY)), 1e-6)
    probabilities[np.arange(len(tokens) + 1), [VOCABULARY.index(token) for token in (*tokens, END)]] = 1
    for index, (rival, probability) in (rivals or {}).items():
        probabilities[index, VOCABULARY.index(rival)] = probability
    return Transcript(
        recognized_tokens=[RecognizedToken(token, None) for token in tokens],
        confidence=0.9,
        alternatives=[],
        vocabulary=VOCABULARY,
        step_log_probs=np.log(probabilities),
        token_xs=token_xs,
        digit_height=20,
        ink=np.zeros((1, 1)),
        coverage_mask=np.zeros((1, 1), bool),
    )


@pytest.mark.parametrize(
    ("text", "rivals"),
    [
        pytest.param("3+4=1", {4: ("7", 0.03)}, id="substitution"),
        pytest.param("1,5×3=45", {7: (",", 0.03)}, id="missed_comma"),
        pytest.param("5×4=2", {5: ("0", 0.03)}, id="missed_last_digit"),
        pytest.param("8+7=5", {4: ("1", 0.002)}, id="missed_thin_one"),
        pytest.param("3+4=71", {5: (END, 0.03)}, id="spurious_last_digit"),
        pytest.param("35+42=11", {6: ("7", 0.3), 7: ("7", 0.3)}, id="two_substitutions"),
    ],
)
def test_grade_transcript_plausible_right_reading_is_not_crossed(text, rivals):
    assert grade_transcript(build_transcript(text), page_confidence=1).correct is False
    result = grade_transcript(build_transcript(text, rivals), page_confidence=1)
    assert (result.correct, result.reason) == (None, "unreadable")


@pytest.mark.parametrize("rivals", [{4: ("9", 0.5)}, {4: ("7", 1e-4)}], ids=["also_wrong", "implausible"])
def test_grade_transcript_no_plausible_right_reading_is_crossed(rivals):
    result = grade_transcript(build_transcript("3+4=1", rivals), page_confidence=1)
    assert (result.correct, result.expected) == (False, "7")


@pytest.mark.parametrize(("rival_probability", "expected"), [(0.02, False), (0.2, None)])
def test_grade_transcript_false_inequality_is_ungraded_only_with_likely_rival(rival_probability, expected):
    transcript = build_transcript("5+4<8", {0: ("3", rival_probability)})
    assert grade_transcript(transcript, page_confidence=1).correct is expected


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param("48\n72 \n─\n768", (True, None, None), id="shifted"),
        pytest.param("48\n720\n─\n768", (True, None, None), id="padded"),
        pytest.param("48\n72\n─\n120", (False, 2, None), id="unshifted"),
        pytest.param("48\n72  \n─\n7248", (False, 2, None), id="shifted_twice"),
        pytest.param("48\n72 \n─\n778", (False, 3, None), id="wrong_total"),
        pytest.param("48\n72\n─\n768", (None, None, "misaligned"), id="unshifted_with_right_total"),
    ],
)
def test_grade_transcript_partial_products_are_checked_in_their_columns(rows, expected):
    result = grade_transcript(build_transcript(f"24\n×32\n─\n{rows}"), page_confidence=1)
    assert (result.correct, result.wrong_step, result.reason) == expected


@pytest.mark.parametrize(
    ("confidence", "page_confidence", "expected"), [(0.5, 0.95, False), (0.5, 0.6, None), (0.95, 0.6, False)]
)
def test_grade_transcript_cross_needs_more_confidence_on_illegible_page(confidence, page_confidence, expected):
    transcript = replace(build_transcript("3+4=1"), confidence=confidence)
    assert grade_transcript(transcript, page_confidence).correct is expected


@pytest.mark.parametrize(("rival_confidence", "expected"), [(0.05, True), (0.4, None)])
def test_grade_transcript_right_reading_with_likely_wrong_rival_is_ungraded(rival_confidence, expected):
    rival = Alternative(list("3+4=1"), rival_confidence)
    transcript = replace(build_transcript("3+4=7"), confidence=0.7, alternatives=[rival])
    assert grade_transcript(transcript, page_confidence=1).correct is expected
