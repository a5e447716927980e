"""Grades a transcript. An answer is wrong only if no plausible reading of its image is right."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from inkwatch.reading.sequence_recognizer import Alternative, Transcript
from inkwatch.reading.sums.alignment import find_misaligned_step
from inkwatch.reading.sums.check_result import UNREADABLE, CheckResult
from inkwatch.reading.sums.checker import check_exercise
from inkwatch.reading.sums.grammar import END, STRUCTURAL_TOKENS, detokenize
from inkwatch.reading.sums.parser import ANSWER_BOX

_MIN_CONFIDENCE = 0.1  # below this, an exercise is unreadable
_MIN_CROSS_CONFIDENCE = 0.3
# A reading is plausible down to this fraction of the best one's probability. It is low because a pupil writes the
# right answer far more often than any one wrong answer.
_MIN_PLAUSIBLE_RATIO = 0.002
# An inequality has only one or two wrong answers, and about half of all misreadings make it true.
_MIN_PLAUSIBLE_INEQUALITY_RATIO = 0.06
_INEQUALITY_SIGNS = frozenset("<>≤≥≠")
# A right reading has this many times the prior probability of a wrong one.
_RIGHT_READING_ODDS = 10
_MIN_TICK_ODDS = 4  # of a right reading against all wrong ones, with that prior
_MIN_CONCLUSIVE_RIGHT_CONFIDENCE = 0.3  # enough for `_MIN_TICK_ODDS`, even if every other reading is wrong
_MIN_CONCLUSIVE_CONFIDENCE = 0.85
_MISSED_ONE_FACTOR = 8  # The network is too sure that a thin stroke is part of a box or a grid, and not a 1.
_MAX_EDIT_COUNT = 24
_MAX_PAIRED_EDIT_COUNT = 6
_GROUP_TOKENS = STRUCTURAL_TOKENS | {"\\frac", *ANSWER_BOX}  # editing one would unbalance the groups


class _Edit(NamedTuple):
    ratio: float  # of the edited reading's probability to the best reading's
    token_index: int
    replacement: list[str]  # for the token at `token_index`


_check_text = lru_cache(1024)(check_exercise)  # A reading is checked for the prior, and again for its grade.


def _check_tokens(tokens: Sequence[str]) -> CheckResult:
    return _check_text(detokenize(tokens))


def is_correct(tokens: Sequence[str]) -> bool:
    return bool(_check_tokens(tokens).correct)


def compute_log_prior(tokens: Sequence[str]) -> float:
    """Return the log prior of a reading, up to a constant. The network has none, since half its examples are wrong."""
    return math.log(_RIGHT_READING_ODDS) if is_correct(tokens) else 0


def is_conclusive(tokens: Sequence[str], confidence: float) -> bool:
    """Return whether a reading needs no second pass. One that is right confirms itself."""
    return confidence >= (_MIN_CONCLUSIVE_RIGHT_CONFIDENCE if is_correct(tokens) else _MIN_CONCLUSIVE_CONFIDENCE)


def _list_edits(transcript: Transcript, min_ratio: float) -> list[_Edit]:
    """Return the likeliest single edits. A rival at one step may replace its token, precede it, or skip it."""
    tokens = [*transcript.tokens, END]
    edits = []
    for index, (token, log_probs) in enumerate(zip(tokens, transcript.step_log_probs, strict=True)):
        ratios = np.exp(log_probs - log_probs[transcript.vocabulary.index(token)])
        missed_one_ratio = min(1.0, _MISSED_ONE_FACTOR * float(ratios[transcript.vocabulary.index("1")]))
        if token != "1" and missed_one_ratio > min_ratio:
            edits.append(_Edit(missed_one_ratio, index, ["1", token]))
        for rival_index in np.flatnonzero(ratios > min_ratio):
            rival, ratio = transcript.vocabulary[rival_index], min(1.0, float(ratios[rival_index]))
            if rival == token:
                continue
            if rival not in _GROUP_TOKENS and rival != "1":
                edits.append(_Edit(ratio, index, [rival, token]))
            if token not in _GROUP_TOKENS:
                if rival not in _GROUP_TOKENS:
                    edits.append(_Edit(ratio, index, [rival]))
                if rival == tokens[index + 1]:
                    edits.append(_Edit(ratio, index, []))
    return sorted(edits, reverse=True)[:_MAX_EDIT_COUNT]


def _apply_edits(tokens: Sequence[str], edits: Sequence[_Edit]) -> list[str]:
    replacements = {edit.token_index: edit.replacement for edit in edits}
    return [new for index, token in enumerate([*tokens, END]) for new in replacements.get(index, [token])][:-1]


def _generate_plausible_readings(transcript: Transcript) -> Iterator[list[str]]:
    """Yield the other hypotheses of the beam, and the readings that are one or two edits from the best."""
    yield from (alternative.tokens for alternative in transcript.alternatives)
    min_ratio = _MIN_PLAUSIBLE_INEQUALITY_RATIO if _INEQUALITY_SIGNS & {*transcript.tokens} else _MIN_PLAUSIBLE_RATIO
    edits = _list_edits(transcript, min_ratio)
    yield from (_apply_edits(transcript.tokens, [edit]) for edit in edits)
    for first, second in combinations(edits[:_MAX_PAIRED_EDIT_COUNT], 2):
        if first.token_index != second.token_index and first.ratio * second.ratio > min_ratio:
            yield _apply_edits(transcript.tokens, [first, second])


def _sum_contradicting_confidence(alternatives: Sequence[Alternative], correct: bool | None) -> float:
    return sum(item.confidence for item in alternatives if _check_tokens(item.tokens).correct not in (None, correct))


def _is_doubtful(transcript: Transcript, result: CheckResult, page_confidence: float) -> bool:
    if result.correct is False:
        is_legible = transcript.confidence * page_confidence**2 > _MIN_CROSS_CONFIDENCE
        return not is_legible or any(map(is_correct, _generate_plausible_readings(transcript)))
    contradicting_confidence = _sum_contradicting_confidence(transcript.alternatives, result.correct)
    return transcript.confidence < max(_MIN_CONFIDENCE, _MIN_TICK_ODDS * contradicting_confidence)


def grade_transcript(transcript: Transcript | None, page_confidence: float) -> CheckResult:
    """Check `transcript`, and leave it ungraded if another reading or the layout of its columns casts doubt.

    `page_confidence` is the mean confidence of the page's transcripts. The lower it is, the more confident a cross
    must be, because a reading with several errors is far from every right one.
    """
    if not transcript:
        return UNREADABLE
    result = _check_tokens(transcript.tokens)
    if _is_doubtful(transcript, result, page_confidence):
        return UNREADABLE
    misaligned_step = find_misaligned_step(transcript.tokens, transcript.token_xs)
    if misaligned_step and result.wrong_step:
        return result._replace(wrong_step=min(misaligned_step, result.wrong_step))
    if misaligned_step and result.correct:
        return CheckResult(correct=None, expected=result.expected, reason="misaligned")
    return result
