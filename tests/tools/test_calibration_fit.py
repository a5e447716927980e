"""Tests the fit of the calibration, on papers whose embeddings are drawn at random."""

import numpy as np
import pytest

from inkwatch.features.records import EMBEDDING_DTYPE, FileFeatures, LineFeatures, PageFeatures
from tests.support.factories import build_paper
from tools.evaluate.labeled_papers import LabeledPaper
from tools.train.calibration import fit, fusion
from tools.train.networks import SymbolNetwork
from tools.train.writer.network import GEOMETRY, IDENTITY_DIMENSIONS

WRITER_COUNT = 16
LINE_COUNT = 8
WINDOWS_PER_LINE = 4


def draw_embeddings(rng, mean):
    return (mean + rng.normal(0, 0.1, (WINDOWS_PER_LINE, len(mean)))).astype(EMBEDDING_DTYPE).tobytes()


def build_labeled_paper(rng, writer_index, is_forged):
    """Return a paper of prose or, for every third writer, of formulas. A forged paper changes writer halfway."""
    kind, group = ("prose", "prose") if writer_index % 3 else ("formula", "formulas")
    window_means = rng.normal(0, 0.1, (2, IDENTITY_DIMENSIONS + len(GEOMETRY)))
    symbol_means = rng.normal(0, 0.1, (2, SymbolNetwork.DIMENSIONS))
    lines, true_lines = [], []
    for index in range(LINE_COUNT):
        hand, box = int(is_forged and 2 * index >= LINE_COUNT), (0, 100 * index, 900, 100 * index + 80)
        true_lines.append({"page": 1, "box": box, "hand": hand})
        line = LineFeatures(
            kind=kind,
            box=box,
            window_boxes=(box,) * WINDOWS_PER_LINE,
            window_weights=(1.0,) * WINDOWS_PER_LINE,
            window_embeddings=draw_embeddings(rng, window_means[hand]),
            script_probabilities=(1, 0, 0, 0, 0, 0),
            symbol_labels=(0,) * WINDOWS_PER_LINE,
            symbol_embeddings=draw_embeddings(rng, symbol_means[hand]),
        )
        lines.append(line)
    file = FileFeatures(
        f"{writer_index}-{is_forged}", "", "cpu", (PageFeatures((1000, 1000), 150, lines=tuple(lines)),)
    )
    truth = {"file": file.name, "writer": str(writer_index), "group": group, "variation": "none", "lines": true_lines}
    return LabeledPaper(truth, build_paper(file))


@pytest.fixture(scope="module")
def papers():
    rng = np.random.default_rng(0)
    return [build_labeled_paper(rng, index, is_forged) for index in range(WRITER_COUNT) for is_forged in (False, True)]


def test_fold_population_parameters_ignore_own_writers(papers):
    rng = np.random.default_rng(1)
    redrawn_papers = [
        build_labeled_paper(rng, int(paper.truth["writer"]), paper.is_forged)
        if fit._get_fold_index(paper) == 0
        else paper
        for paper in papers
    ]
    own, redrawn_own, other, redrawn_other = (
        fit._build_fold(version, 1, fold_index).calibration
        for fold_index in (0, 1)
        for version in (papers, redrawn_papers)
    )
    for name in ("projection", "script_means", "symbol_means"):
        assert np.array_equal(getattr(own, name), getattr(redrawn_own, name))
        assert not np.allclose(getattr(other, name), getattr(redrawn_other, name))


def test_fit_calibration_scores_forged_papers_above_clean_ones(papers, monkeypatch):
    monkeypatch.setattr(fusion, "_STEP_COUNT", 10)
    calibration, scores = fit.fit_calibration(papers, 1)
    clean_scores, forged_scores = np.reshape([scores[paper.truth["file"]][0] for paper in papers], (-1, 2)).T
    assert forged_scores.min() > clean_scores.max()
    assert np.isfinite(calibration.clean_scores).all()
    assert np.allclose(np.sort(calibration.clean_scores[:, 0]), np.sort(clean_scores))
