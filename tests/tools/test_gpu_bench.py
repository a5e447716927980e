from functools import partial

import pytest


@pytest.mark.long_running
def test_run_benchmark_torch_runner_is_labeled_and_matches_cpu_verdicts(host_kernels, samples, tmp_path):
    pytest.importorskip("torch", reason="the train extra is not installed")
    pytest.importorskip("sahi", reason="sahi is not installed")
    from tests.support.fake_torch import open_fake_torch
    from tools.bench.gpu import run_benchmark

    paths = [samples[name][0] for name in ("clean", "forged")]
    table = run_benchmark(
        partial(open_fake_torch, host_kernels), paths, paper_count=2, state_directory=tmp_path, page_shape=(900, 700)
    )
    assert table["inference runner"] == "torch, instead of TensorRT"
    assert table["verdicts that match the CPU"] == "2 of 2"
