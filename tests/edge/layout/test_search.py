from unittest.mock import Mock

import pytest

from inkwatch.layout.search import search_orientation, search_scale


@pytest.mark.parametrize(("max_correction_count", "expected_scales"), [(0, [1]), (2, [1, 2, 4]), (9, [1, 2, 4, 8])])
def test_search_scale_stops_at_convergence_or_correction_limit(max_correction_count, expected_scales):
    evaluate = Mock(side_effect=str)
    result = search_scale(
        evaluate,
        1,
        correct_scale=lambda scale, _result: 2 * scale if scale < 8 else None,
        max_correction_count=max_correction_count,
    )
    assert [call.args[0] for call in evaluate.call_args_list] == expected_scales
    assert result == str(expected_scales[-1])


@pytest.mark.parametrize(
    ("scores", "options", "expected_quarter_turns"),
    [
        pytest.param([5, 5, 5, 5], {}, 0, id="tie"),
        pytest.param([5, 6, 8, 7], {}, 2, id="highest_score"),
        pytest.param([5, 11, 12, 13], {"min_score_ratio": 2, "min_score_gain": 1}, 2, id="margin"),
        pytest.param([5, 6, 7, 7], {"unrotated_bonus": 2}, 0, id="within_bonus"),
        pytest.param([5, 8, 9, 0], {"unrotated_bonus": 2}, 2, id="bonus_only_for_unrotated"),
    ],
)
def test_search_orientation_returns_best_rotation(scores, options, expected_quarter_turns):
    actual = search_orientation(int, select_rotations=lambda _: (1, 2, 3), get_score=scores.__getitem__, **options)
    assert actual == expected_quarter_turns


def test_search_orientation_final_result_skips_remaining_rotations():
    evaluate = Mock(side_effect=int)
    search_orientation(evaluate, select_rotations=lambda _: (2, 1, 3), get_score=float, is_final=lambda best: best == 2)
    assert [call.args[0] for call in evaluate.call_args_list] == [0, 2]
