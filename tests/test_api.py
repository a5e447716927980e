import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from inkwatch import Inkwatch, InkwatchError, Reason, SettingsError
from tests.support.synthetic_pages import encode_png, render_formula, render_worksheet

GUIDE_PATH = Path(__file__).parents[1] / "docs/python.md"


def test_guide_example_without_main_guard_runs_as_a_script(samples, tmp_path):
    (tmp_path / "scans").mkdir()
    shutil.copy(samples["forged"][0], tmp_path / "scans")
    (tmp_path / "answer.png").write_bytes(encode_png(render_formula("x+2=7")))
    (tmp_path / "example.py").write_text(re.search("```python(.*?)```", GUIDE_PATH.read_text(), re.DOTALL)[1])
    output_lines = subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True).splitlines()
    assert output_lines[0].startswith("scans/forged.tif second_hand")
    assert output_lines[-1] == "x + 2 = 7"


def test_check_from_several_threads_reuses_the_workers_until_close(samples, tmp_path, monkeypatch):
    initial_children = psutil.Process().children()
    with Inkwatch(station="room-1") as inkwatch, ThreadPoolExecutor(3) as executor:
        paths = [samples[name][0] for name in ("clean", "forged", "other")]
        results = [result for (result,) in executor.map(inkwatch.check, paths)]
        assert [result.verdict for result in results] == ["one_hand", "second_hand", "one_hand"]
        assert {result.station for result in results} == {"room-1"}
        workers = psutil.Process().children()

        monkeypatch.chdir(samples["clean"][0].parent)  # The workers keep the previous working directory.
        clean_result, missing_result = inkwatch.check(["clean.tif", "missing.tif"], report=tmp_path)
        assert clean_result.verdict == "one_hand"
        assert missing_result.reason == Reason.UNREADABLE
        assert len(list(tmp_path.glob("clean-*-page1.jpg"))) == 1
        assert psutil.Process().children() == workers
    assert psutil.Process().children() == initial_children


def test_inkwatch_keyword_settings_override_the_config_file(tmp_path):
    (tmp_path / "inkwatch.toml").write_text('[text]\nscript = "han"\n[sums]\nscales = [1]\n')
    (tmp_path / "text.png").write_bytes(encode_png(render_formula("une grande maison")))
    (tmp_path / "sums.png").write_bytes(encode_png(render_worksheet(["12+5=`17`", "1+1=`3`"])[0]))
    with Inkwatch(tmp_path / "inkwatch.toml", text={"script": "latin"}) as inkwatch:
        (text_readings,) = inkwatch.read_text(tmp_path / "text.png")
        assert text_readings.lines[0].text == "une grande maison"
        (sums_readings,) = inkwatch.read_sums(tmp_path / "sums.png")
        assert [exercise.correct for exercise in sums_readings.exercises] == [True, False]
        assert inkwatch.read_sums([]) == []


def test_inkwatch_misspelled_setting_raises_with_a_suggestion():
    with pytest.raises(SettingsError, match="did you mean device"):
        Inkwatch(devise="cpu")


def test_check_empty_directory_raises(tmp_path):
    with pytest.raises(InkwatchError, match="no scans"):
        Inkwatch().check(tmp_path)
