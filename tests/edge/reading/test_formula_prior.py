"""Tests which of two readings the bundled formula prior prefers."""

import math

import pytest

from inkwatch.reading.formulas.prior import FormulaPrior, encode_tokens
from inkwatch.reading.ngram_model import NgramModel
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY, Model


@pytest.fixture(scope="module")
def decoder():
    return Model.load(BUNDLED_MODEL_DIRECTORY / "formulas_decoder.onnx")


@pytest.mark.parametrize(
    ("likelier", "other"),
    [
        ("x + x", "x + X"),
        ("( a + 1 )", "( a + 1 1"),
        ("[ 0 , 1 )", "[ 0 , 1 ("),
        ("2 \\times 3 = 6", "2 \\times = 3 6"),
    ],
)
def test_score_tokens_prefers_regular_formula(decoder, likelier, other):
    prior = FormulaPrior(decoder)
    assert prior.score_tokens(likelier.split()) > prior.score_tokens(other.split())


@pytest.mark.parametrize("context", ["", "x ^ 2", "\\forall ! \\exists"])
def test_bundled_ngram_model_probabilities_of_next_token_sum_to_one(decoder, context):
    model = NgramModel(decoder.metadata["ngrams"])
    encoded_context = encode_tokens(context.split(), decoder.metadata["tokens"])
    total = sum(math.exp(model.compute_log_probability(encoded_context, character)) for character in model.alphabet)
    assert total == pytest.approx(1, abs=0.1)
