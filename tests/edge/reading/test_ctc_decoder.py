from itertools import groupby, product

import numpy as np
import pytest

from inkwatch.config import TextSettings
from inkwatch.models import load_text_models
from inkwatch.reading.ngram_model import NgramModel
from inkwatch.reading.text.ctc_decoder import CtcDecoder
from inkwatch.reading.text.ctc_likelihood import compute_log_likelihoods
from inkwatch.reading.text.word_voting import LineView, vote_on_words

CYRILLIC_O = "\N{CYRILLIC SMALL LETTER O}"


@pytest.fixture(scope="module")
def metadata():
    return load_text_models(TextSettings(script="cyrillic"))[0].metadata


def build_probabilities(metadata, frames):
    """Each of `frames` is a string of equally probable characters, which is empty for the blank."""
    charset = metadata["characters"]
    probabilities = np.zeros((len(frames), len(charset) + 1))
    for row, characters in zip(probabilities, frames, strict=True):
        labels = [charset.index(character) + 1 for character in characters] or [0]
        row[labels] = 1 / len(labels)
    return probabilities


def create_decoder(metadata):
    return CtcDecoder(metadata["characters"], NgramModel(metadata["spelling"]))


def decode_frames(metadata, frames, alphabet, prose_weight=1.0):
    decoder = create_decoder(metadata)
    prose_weights = np.full(len(frames), prose_weight)
    probabilities = decoder.merge_homoglyphs(build_probabilities(metadata, frames), prose_weights, alphabet)
    return "".join(character.text for character in decoder.decode_line(probabilities, alphabet))


@pytest.mark.parametrize("context", [" ", " прив", "ностью", " qu", " ъъщ"])
def test_ngram_model_any_context_gives_a_distribution(metadata, context):
    model = NgramModel(metadata["spelling"])
    total = sum(np.exp(model.compute_log_probability(context, character)) for character in model.alphabet)
    assert total == pytest.approx(1, abs=0.1)


def test_decode_line_repeated_frames_merge_unless_a_blank_separates_them(metadata):
    assert decode_frames(metadata, ["1", "1", "", "", "1", "0", "0", ""], "latin") == "110"


def test_decode_line_ambiguous_letter_follows_spelling(metadata):
    assert decode_frames(metadata, ["ш", "к", CYRILLIC_O, "лм", "а"], "cyrillic") == "школа"


def test_decode_line_ambiguous_case_is_consistent_within_word(metadata):
    assert decode_frames(metadata, ["К", "н", "иИ", "гГ", "а"], "cyrillic") == "Книга"


def test_decode_line_clear_misspelling_is_kept(metadata):
    assert decode_frames(metadata, "жырав", "cyrillic") == "жырав"


def test_decode_line_homoglyphs_take_alphabet_of_word(metadata):
    assert decode_frames(metadata, ["д", "o", "м", " ", "d", "o", "g"], "cyrillic") == "дом dog"


def test_decode_line_variable_of_formula_stays_latin(metadata):
    assert decode_frames(metadata, "x=2", "cyrillic", prose_weight=0) == "x=2"


@pytest.mark.parametrize("seed", range(3))
def test_compute_log_likelihoods_equals_sum_over_all_paths(seed):
    rng = np.random.default_rng(seed)
    inputs = [rng.dirichlet(np.ones(4), frame_count) for frame_count in (3, 5)]
    label_sequences = [(1, 2, 1), (1, 2, 2, 1), (1, 3, 1, 2, 1), (1, 1)]
    expected = np.zeros((len(inputs), len(label_sequences)))
    for row, probabilities in zip(expected, inputs, strict=True):
        for path in product(range(4), repeat=len(probabilities)):
            labels = tuple(label for label, _ in groupby((1, *path, 1)) if label)
            if labels in label_sequences:
                row[label_sequences.index(labels)] += probabilities[range(len(path)), path].prod()
    assert np.exp(compute_log_likelihoods(inputs, label_sequences, 1)) == pytest.approx(expected, rel=1e-3)


def test_vote_on_words_replaces_only_doubtful_word_and_keeps_its_position(metadata):
    decoder = create_decoder(metadata)
    first = build_probabilities(metadata, ["1", "2", " ", "3", "489", "", " ", "5"])
    first[4, decoder.encode_text("4")] += 0.01
    second = build_probabilities(metadata, [*"7722  3399", "", "", *"  55"])
    views = [LineView(first, np.arange(8) + 0.5), LineView(second, (np.arange(16) + 0.5) / 2)]
    characters = decoder.decode_line(first, "latin")
    voted = list(vote_on_words(decoder, characters, views, "latin"))
    assert "".join(character.text for character in characters) == "12 34 5"
    assert "".join(character.text for character in voted).split() == ["12", "39", "5"]
    assert [character.frame for character in voted if character.text == "9"] == [4.5]
