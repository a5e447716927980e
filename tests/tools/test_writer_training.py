"""Tests of the writer model's training tools, on synthetic writers."""

import sys

import numpy as np
import pytest

from inkwatch.config import Settings
from inkwatch.errors import SettingsError
from inkwatch.pipeline import PaperClassifier
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY
from inkwatch_engines.onnx_runtime import CpuDevice
from tools.data.holdout import is_holdout

torch = pytest.importorskip("torch", reason="the train extra is not installed")

from tools.train import export  # noqa: E402
from tools.train.writer import attributes, strips, train  # noqa: E402
from tools.train.writer.network import load_network  # noqa: E402
from tools.train.writer.restore import load_from_onnx, unfold_batch_norms  # noqa: E402
from tools.train.writer.sampler import WindowSampler  # noqa: E402

WRITER_COUNT = 8


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    """A directory with the strips of a few synthetic writers."""
    directory = tmp_path_factory.mktemp("work")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(strips, "_SYNTHETIC_WRITER_COUNT", WRITER_COUNT)
        strips.build_strips(directory, directory, with_formulas=True)
    return directory


@pytest.fixture(scope="module")
def sampler(work_directory):
    torch.manual_seed(0)
    return WindowSampler(*strips.build_strips(work_directory, work_directory, True), torch.device("cpu"))


def sample_upright_windows(sampler, group_size=4):
    return sampler.sample_groups(torch.arange(WRITER_COUNT), torch.zeros(WRITER_COUNT, dtype=int), group_size).windows


def test_sampler_never_draws_holdout_writer(sampler):
    drawn_names = {sampler.files[index].name for index in sampler.draw_classes(2000)[0]}
    assert drawn_names == {file.name for file in sampler.files if not is_holdout(file.name)}
    assert len(drawn_names) < WRITER_COUNT


def test_restore_network_from_bundled_writer_model_matches_onnx_outputs(sampler, models):
    ink = sample_upright_windows(sampler, 2)
    network = load_from_onnx(models.writer.content, "small")
    expected = CpuDevice(1).run(models.writer, {"ink": ink.numpy()})["embedding"]
    restored = network(ink).identity.detach().numpy()
    assert (restored * expected[:, :-3]).sum(1).min() > 0.97  # the file rounds to 8 bits between layers
    unfold_batch_norms(network, ink)
    network.trunk.train()
    np.testing.assert_allclose(network(ink).identity.detach(), restored, atol=0.01)


def test_train_from_bundled_model_exports_model_that_needs_calibration(work_directory, sampler, models, monkeypatch):
    checkpoint = work_directory / "writer.pt"

    def run_command(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, arguments), "--work", str(work_directory)])
        module.main()

    monkeypatch.setattr(train, "_SYNCHRONIZE_EVERY_STEPS", 1)
    monkeypatch.setattr(train, "_NORM_GROUP_COUNT", 16)
    options = "--checkpoint", checkpoint, "--minutes", 1e-4, "--groups", 4
    run_command(train, work_directory, *options, "--start-from", BUNDLED_MODEL_DIRECTORY / "writer.onnx")
    run_command(attributes, work_directory, "--checkpoint", checkpoint, "--writers", 32)
    run_command(export, "writer", "--out", work_directory)

    ink = sample_upright_windows(sampler, 2)
    expected = CpuDevice(1).run(models.writer, {"ink": ink.numpy()})["embedding"]
    assert (load_network(checkpoint)(ink).identity.detach().numpy() * expected[:, :-3]).sum(1).mean() > 0.8
    with pytest.raises(SettingsError, match="has no calibration"):
        PaperClassifier(Settings(checking={"writer_model": work_directory / "writer.onnx"}))
