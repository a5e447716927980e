import numpy as np
import pytest

from inkwatch.reading.beam_search import BeamLimits, run_beam_search
from inkwatch.reading.encoder import COVERAGE_RADIUS_CELLS, encode_image, find_neighbors
from inkwatch.reading.formulas.latex import END, STRUCTURAL_TOKENS, LatexGrammarState, format_latex
from inkwatch_engines.model import Model
from inkwatch_engines.onnx_runtime import CpuDevice
from tools.data.formula_trees import attach_strokes, parse_latex
from tools.synth import stroke_renderer
from tools.synth.blocks import Block, TokenStrokes, arrange_in_row
from tools.synth.formulas import flatten_tree

TOKEN_STROKES = {"1": [(0, -10), (0, 10)], "-": [(0, 0), (18, 0)], "v": [(0, -8), (7, 8), (14, -8)]}


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="the train extra is not installed")


def test_attach_strokes_with_repeated_symbols_matches_by_position():
    latex = "\\frac { 1 - 1 } { 1 } - 1 _ { 1 } ^ { 1 }"
    boxes = [(0, 0, 150, 2), (20, -60, 24, -12), (55, -36, 90, -34), (120, -60, 124, -12), (70, 14, 74, 60),
             (170, 0, 200, 2), (230, -24, 234, 24), (250, 15, 252, 45), (250, -50, 252, -20)]  # fmt: skip
    order = np.random.default_rng(0).permutation(len(boxes)).tolist()
    record = {
        "strokes": [[box[:2], box[2:]] for box in boxes],
        "symbols": [{"label": "-1-11-111"[index], "strokes": [index]} for index in order],
    }
    tree = parse_latex(latex)
    assert attach_strokes(tree, record)
    block = flatten_tree(tree)
    assert format_latex(block.tokens) == latex
    np.testing.assert_allclose(
        [box for box in stroke_renderer.compute_token_boxes(block) * 48 if box.any()], boxes, atol=1e-3
    )


def test_coverage_convolution_at_selected_cells_equals_dense_convolution(torch):
    rng = np.random.default_rng(0)
    rows, columns = np.nonzero(rng.random((14, 30)) < 0.2)
    coverage = rng.random(len(rows))
    kernel = rng.normal(size=(2 * COVERAGE_RADIUS_CELLS + 1,) * 2)
    coverage_map = np.zeros((14, 30))
    coverage_map[rows, columns] = coverage
    dense_convolution = torch.conv2d(
        torch.tensor(coverage_map)[None], torch.tensor(kernel)[None, None], padding=COVERAGE_RADIUS_CELLS
    )[0].numpy()
    np.testing.assert_allclose(
        np.r_[0, coverage][find_neighbors(rows, columns)] @ kernel.ravel(), dense_convolution[rows, columns]
    )


def test_reader_with_all_options_recognizes_tokens_after_training_and_export(torch, tmp_path):
    from tools.train.arguments import configure_threads
    from tools.train.loop import train_model
    from tools.train.onnx_files import export_models
    from tools.train.readers.batches import BucketBatchSampler, Sample
    from tools.train.readers.export import load_reader_specs
    from tools.train.readers.loss import ReaderLoss
    from tools.train.readers.networks import NetworkConfig

    def sample_image(rng, tokens=None):
        blocks = [
            Block((TokenStrokes.from_strokes(token, [np.float32(TOKEN_STROKES[token])]),))
            for token in tokens or rng.choice([*TOKEN_STROKES], 3)
        ]
        block = arrange_in_row(rng, blocks, 9).translate(6, 16)
        return Sample(
            stroke_renderer.render_block(block, (32, 96), 2) / np.float32(255),
            block.tokens,
            stroke_renderer.compute_token_boxes(block),
            scale_error=1,
        )

    configure_threads(1)
    torch.manual_seed(0)
    vocabulary = [END, *TOKEN_STROKES]
    config = NetworkConfig(
        block_layer_counts=(1, 1, 1),
        growth_rate=16,
        feature_size=32,
        hidden_size=32,
        attention_size=32,
        spatial_lstm=True,
        context_gate=True,
        coverage_masking=True,
    )
    loss = ReaderLoss(config, vocabulary, STRUCTURAL_TOKENS)
    train_model(
        loss,
        BucketBatchSampler(sample_image, vocabulary, 30_000),
        130,
        tmp_path / "toy.pt",
        learning_rate=0.006,
        autoregressive=True,
    )
    export_models(load_reader_specs(tmp_path / "toy.pt"), tmp_path / "toy.onnx")

    device = CpuDevice(1)
    expected = ["1v-", "v-1", "-11"]
    encoder, cell_head, decoder = (Model.load(tmp_path / f"toy{suffix}.onnx") for suffix in ("", "_cells", "_decoder"))
    encoder_outputs = [
        [encode_image(device, encoder, cell_head, sample_image(np.random.default_rng(1), text).ink)]
        for text in expected
    ]
    actual = [
        "".join(step.token for step in hypotheses[0].decoded_tokens)
        for hypotheses in run_beam_search(device, decoder, encoder_outputs, LatexGrammarState(), BeamLimits(3, 0))
    ]
    assert actual == expected
