import numpy as np
import pytest

from inkwatch.reading.ngram_model import NgramModel
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY, Model
from inkwatch_engines.onnx_runtime import CpuDevice

torch = pytest.importorskip("torch", reason="the train extra is not installed")

from tools.train.exercises import DetectorLoss, build_detector_spec  # noqa: E402
from tools.train.restore import restore_weights  # noqa: E402
from tools.train.text.spelling import build_spelling_tables  # noqa: E402
from tools.train.timed_loop import train_for_duration  # noqa: E402


def test_build_spelling_tables_model_predicts_counted_words():
    model = NgramModel(build_spelling_tables({"дом": 900, "дым": 100}))
    probabilities = {letter: np.exp(model.compute_log_probability(" д", letter)) for letter in model.alphabet}
    assert probabilities["о"] == pytest.approx(0.9, abs=0.06)
    assert probabilities["ы"] == pytest.approx(0.1, abs=0.02)
    assert 0 < probabilities["z"] < 0.001


def test_restore_weights_bundled_detector_gives_same_outputs():
    model = Model.load(BUNDLED_MODEL_DIRECTORY / "exercises.onnx")
    network = DetectorLoss().network
    spec = build_detector_spec(network)
    restore_weights(network, [spec], [model.content])
    ink = torch.rand(1, 1, *model.window_shape) ** 8
    expected = CpuDevice(1).run(model, {"ink": ink.numpy()})["cells"]
    with torch.no_grad():
        np.testing.assert_allclose(spec.network(ink), expected, atol=1e-3)


def test_train_for_duration_finished_run_resumes_without_training(tmp_path):
    def generate_batches():
        while True:
            yield torch.rand(2, 1, 32, 32), torch.rand(2, 2, 12, 8, 8)

    trained, resumed = DetectorLoss(), DetectorLoss()
    train_for_duration(trained, generate_batches(), 1e-3, tmp_path / "model.pt", 1e-3)
    train_for_duration(resumed, iter(()), 1e-3, tmp_path / "model.pt", 1e-3)
    torch.testing.assert_close(resumed.state_dict(), trained.state_dict())
