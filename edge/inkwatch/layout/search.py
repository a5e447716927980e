"""The scale search and the orientation search that the layout analyzer and the readers parameterize."""

from collections.abc import Callable, Iterable


def is_within_factor(ratio: float, factor: float) -> bool:
    """Return whether `ratio` lies strictly between `1 / factor` and `factor`."""
    return 1 / factor < ratio < factor


def search_scale[Result](
    evaluate: Callable[[float], Result],
    initial_scale: float,
    *,
    correct_scale: Callable[[float, Result], float | None],
    max_correction_count: int,
) -> Result:
    """Find the scale of a page by fixed-point iteration, and return the last result of `evaluate`.

    `evaluate(scale)` runs a network under the assumption that the page has that scale, in the caller's unit.
    `correct_scale(scale, result)` returns the scale that the result implies, or None if `scale` is accurate enough.
    """
    scale = initial_scale
    result = evaluate(scale)
    for _ in range(max_correction_count):
        corrected_scale = correct_scale(scale, result)
        if corrected_scale is None:
            break
        scale = corrected_scale
        result = evaluate(scale)
    return result


def search_orientation[Result](
    evaluate: Callable[[int], Result],
    *,
    select_rotations: Callable[[Result], Iterable[int]],
    get_score: Callable[[Result], float],
    is_final: Callable[[Result], bool] | None = None,
    min_score_ratio: float = 1,
    min_score_gain: float = 0,
    unrotated_bonus: float = 0,
) -> Result:
    """Evaluate a page unrotated and in other orientations, and return the best result.

    `evaluate` takes a number of clockwise quarter turns. `select_rotations` takes the unrotated result and returns
    the quarter turns to try, in order. The search stops early if `is_final` accepts the best result so far.

    A result replaces the best one if its score exceeds `min_score_ratio * best_score + min_score_gain`, plus
    `unrotated_bonus` while the best one is the unrotated result.
    """
    best = evaluate(0)
    bonus = unrotated_bonus
    for quarter_turns in select_rotations(best):
        if is_final and is_final(best):
            break
        candidate = evaluate(quarter_turns)
        if get_score(candidate) > min_score_ratio * get_score(best) + min_score_gain + bonus:
            best = candidate
            bonus = 0
    return best
