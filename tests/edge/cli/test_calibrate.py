"""Tests of `inkwatch calibrate`."""

import hashlib
import json

import numpy as np
import pytest

from inkwatch import threshold_calibration
from inkwatch.authorship.site_calibration import SiteCalibration
from inkwatch.cli import main
from inkwatch.config import Settings
from inkwatch.errors import SettingsError
from inkwatch.pipeline import PaperClassifier
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "site.json"


@pytest.fixture
def run_calibrate(samples, output_path):
    """A function that runs the command on the four sample papers, and returns its exit code."""
    scan_directory = samples["clean"].path.parent
    return lambda *arguments: main(["calibrate", str(scan_directory), "--out", str(output_path), *map(str, arguments)])


def test_calibrate_too_few_papers_fails_without_writing(run_calibrate, output_path, capsys):
    assert run_calibrate() == 1
    assert "too few papers: 4 could be scored, and calibration needs at least 100" in capsys.readouterr().err
    assert not output_path.exists()


def test_calibrate_output_file_changes_threshold(run_calibrate, output_path, default_classifier, capsys, monkeypatch):
    monkeypatch.setattr(threshold_calibration, "MIN_PAPER_COUNT", 4)
    assert run_calibrate() == 0
    assert "extrapolated; 1000 would show it" in capsys.readouterr().out
    classifier = PaperClassifier(Settings(checking={"calibration": output_path}))
    assert classifier.calibration.site_scores.shape == (4, 3)
    assert classifier.provenance.settings != default_classifier.provenance.settings


def test_calibrate_paper_decided_as_two_hands_is_excluded(
    run_calibrate, output_path, samples, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(threshold_calibration, "MIN_PAPER_COUNT", 3)
    files = [{"name": "renamed.tif", "sha256": hashlib.sha256(samples["forged"].path.read_bytes()).hexdigest()}]
    export_path = tmp_path / "export.json"
    export_path.write_text(json.dumps([{"paper_id": "earlier-id", "files": files, "decision": "different_hands"}]))
    assert run_calibrate("--decisions", export_path) == 0
    output = capsys.readouterr().out
    assert "Decisions match 1 papers, and leave out 1." in output
    assert "flags 0 of them, and 1 of the 1 known to have two hands" in output
    assert len(json.loads(output_path.read_text())["scores"]) == 3


@pytest.mark.parametrize(("site_shift", "forged_count"), [(0, 0), (0, 40), (0, 100), (4, 0)])
def test_find_outliers_selects_forged_papers_but_not_a_shifted_site(site_shift, forged_count):
    scores = np.random.default_rng(0).normal(site_shift, 1, 1000)
    scores[:forged_count] += 10
    outlier_mask = threshold_calibration.find_outliers(scores, bundled_threshold=3)
    assert outlier_mask[:forged_count].all()
    assert outlier_mask[forged_count:].sum() <= 3


def test_calibrate_undecided_outlier_fails_without_writing(run_calibrate, output_path, capsys, monkeypatch):
    monkeypatch.setattr(threshold_calibration, "MIN_PAPER_COUNT", 4)
    monkeypatch.setattr(threshold_calibration, "_OUTLIER_DISTANCE", 0)  # One paper in four moves the upper anchor.
    assert run_calibrate() == 1
    assert "forged.tif'" in capsys.readouterr().err
    assert not output_path.exists()


def test_calibrate_invalid_decisions_file_is_rejected(run_calibrate, tmp_path, capsys):
    export_path = tmp_path / "export.json"
    export_path.write_text("{}")
    assert run_calibrate("--decisions", export_path) == 1
    assert "not a readable JSON export" in capsys.readouterr().err


def test_site_calibration_for_another_writer_model_is_rejected(output_path):
    output_path.write_text(SiteCalibration(writer_model="another", scores=[(0, 0, 0)]).model_dump_json())
    with pytest.raises(SettingsError, match="for another writer model"):
        PaperClassifier(Settings(checking={"calibration": output_path}))


def test_writer_model_of_format_1_is_rejected_with_upgrade_step():
    format_1_path = BUNDLED_MODEL_DIRECTORY / "layout.onnx"
    with pytest.raises(SettingsError, match=r"model format 1, expected 2.*Remove checking.writer_model"):
        PaperClassifier(Settings(checking={"writer_model": format_1_path}))
