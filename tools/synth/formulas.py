"""Generates handwritten formulas from real ones, by substituting symbols and by recombining terms."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from string import ascii_letters, digits

import numpy as np

from inkwatch.reading.formulas.latex import GROUPS
from tools.data.formula_trees import SCRIPT_TOKENS, Node
from tools.synth.blocks import Block, TokenStrokes, arrange_in_row, attach_scripts, build_fraction
from tools.synth.sampling import choose_random
from tools.synth.symbol_library import (
    INFIX_TOKENS,
    OPERATORS,
    RELATIONS,
    SymbolLibrary,
    build_symbol_block,
    iterate_rows,
)

_GREEK_NAMES = ("alpha", "beta", "gamma", "theta", "lambda", "mu", "pi", "sigma", "phi", "Delta")
_LETTERS = (*ascii_letters, *(f"\\{name}" for name in _GREEK_NAMES))
_DIGITS = tuple(digits)
_FUNCTIONS = ("\\sin", "\\cos", "\\tan", "\\log")
_SUBSTITUTION_CLASSES = (_LETTERS, _DIGITS, RELATIONS, OPERATORS, _FUNCTIONS)
_BRACKET_DEPTH_CHANGES = {"(": 1, "[": 1, "\\{": 1, ")": -1, "]": -1, "\\}": -1}
# Items are repeated in proportion to their probability.
_BRACKET_PAIRS = [("(", ")")] * 8 + [("[", "]"), ("|", "|"), ("\\{", "\\}")]
_NESTED_INFIX_TOKENS = ["+"] * 8 + ["-"] * 6 + ["\\times", ",", "/"]
_TOP_LEVEL_INFIX_TOKENS = _NESTED_INFIX_TOKENS + ["="] * 10

_SCRIPT_SCALE = 0.62
_MAX_SCRIPT_NODE_COUNT = 3
_MAX_TERM_TOKEN_COUNT = 25
_MAX_REAL_TOKEN_COUNT = 64
_MAX_GENERATED_TOKEN_COUNT = 38
_MAX_NESTING_DEPTH = 2


def flatten_tree(row: Sequence[Node]) -> Block:
    """Return the strokes of `row` and its descendants in the reader's token order."""
    parts: list[Block | str] = []
    for node in row:
        parts.append(build_symbol_block(node))
        for opening_token, closing_token in pairwise((node.token, *GROUPS.get(node.token, ()))):
            parts += [flatten_tree(node.rows[opening_token]), closing_token]
        for script_token in SCRIPT_TOKENS:
            if script_token in node.rows:
                parts += [script_token, flatten_tree(node.rows[script_token]), *GROUPS[script_token]]
    return Block.join(parts)


def _split_terms(row: list[Node]) -> list[list[Node]]:
    """Split `row` at the infix tokens that are outside all brackets."""
    terms: list[list[Node]] = [[]]
    depth = 0
    for node in row:
        depth += _BRACKET_DEPTH_CHANGES.get(node.token, 0)
        if node.token in INFIX_TOKENS and depth == 0:
            terms.append([])
        else:
            terms[-1].append(node)
    return [term for term in terms if term]


def _normalize_sizes(trees: Sequence[list[Node]]) -> None:
    """Scale each formula in place so that a digit by its writer would have height 1, even if it contains none."""
    median_heights = SymbolLibrary(trees).median_heights
    for tree in trees:
        nodes = [(context, node) for context, row in iterate_rows([tree]) for node in row]
        estimates = []
        for context, node in nodes:
            if node.token in _LETTERS or node.token in _DIGITS:
                estimate = build_symbol_block(node).size[1] / median_heights[node.token] * median_heights["2"]
                estimates.append(estimate / _SCRIPT_SCALE if context in SCRIPT_TOKENS else estimate)
        digit_height = float(np.median(estimates)) if estimates else 1.0
        for _, node in nodes:
            node.strokes = [stroke / digit_height for stroke in node.strokes]


class FormulaComposer:
    """Generates formulas from the real formulas `trees`, whose strokes it rescales in place."""

    def __init__(self, trees: Sequence[list[Node]]) -> None:
        _normalize_sizes(trees)
        self._library = SymbolLibrary(trees)
        self._real_formulas = [flatten_tree(tree) for tree in trees]
        self._scripts: dict[str, list[Block]] = defaultdict(list)
        self._terms: list[Block] = []
        for context, row in iterate_rows(trees):
            if context in SCRIPT_TOKENS:
                # The excluded tokens occur in the bounds of sums and limits, which are not ordinary scripts.
                if len(row) <= _MAX_SCRIPT_NODE_COUNT and all(node.token not in ("=", "\\rightarrow") for node in row):
                    self._scripts[context].append(flatten_tree(row))
            elif context != "root":
                for term in _split_terms(row):
                    self._add_term(term)
                if context:
                    self._add_term(row)
        # Each token maps to the tokens of its class and their cumulative probabilities, which favor rare tokens.
        self._substitutes: dict[str, tuple[list[str], np.ndarray]] = {}
        for token_class in _SUBSTITUTION_CLASSES:
            tokens = [token for token in token_class if token in self._library.symbols]
            weights = np.array([len(self._library.symbols[token]) for token in tokens]) ** 0.55
            self._substitutes |= dict.fromkeys(tokens, (tokens, weights.cumsum() / weights.sum()))

    def _add_term(self, row: list[Node]) -> None:
        block = flatten_tree(row)
        if len(block.elements) <= _MAX_TERM_TOKEN_COUNT:
            axis = np.median([self._library.estimate_axis(build_symbol_block(node)) for node in row])
            self._terms.append(block.translate(0, -axis))

    def _sample_substitute(self, rng: np.random.Generator, token: str) -> str:
        tokens, cumulative_probabilities = self._substitutes[token]
        return tokens[np.searchsorted(cumulative_probabilities, rng.random() * cumulative_probabilities[-1])]

    def _replace_symbol(self, rng: np.random.Generator, element: TokenStrokes, token: str) -> TokenStrokes:
        """Return a random symbol for `token`, scaled and positioned to take the place of `element`."""
        library = self._library
        old = Block((element,))
        new = choose_random(rng, library.symbols[token])
        if token in INFIX_TOKENS:
            y_scale = old.size[0] / new.size[0]
        else:
            y_scale = old.size[1] / new.size[1] * library.median_heights[token] / library.median_heights[element.token]
        x_scale = np.clip(old.size[0] / new.size[0], y_scale * 0.7, y_scale * 1.05)
        # A much wider symbol would overlap its neighbors.
        reduction = min(1, (old.size[0] + 0.35) / (new.size[0] * x_scale))
        x_scale = x_scale * reduction
        y_scale = y_scale * reduction**0.3
        x = old.center[0] - new.center[0] * x_scale
        y = library.estimate_axis(old) - library.estimate_axis(new) * y_scale
        return new.translate(x, y, np.array([x_scale, y_scale], np.float32)).elements[0]

    def _substitute_symbols(self, rng: np.random.Generator, block: Block) -> Block:
        """Replace random symbols. A letter is replaced consistently, and other symbols independently."""
        probability = rng.uniform(0.1, 0.7)
        letter_substitutes: dict[str, str] = {}
        elements = []
        for element in block.elements:
            token = element.token
            if token in self._substitutes:
                weight = 0.3 if token in INFIX_TOKENS else 0.7 if token in _DIGITS else 1
                if rng.random() < probability * weight:
                    token = self._sample_substitute(rng, token)
                if element.token in _LETTERS:
                    token = letter_substitutes.setdefault(element.token, token)
            elements.append(element if token == element.token else self._replace_symbol(rng, element, token))
        return Block(tuple(elements))

    def _sample_letter(self, rng: np.random.Generator) -> Block:
        return self._library.sample_symbol(rng, self._sample_substitute(rng, "a"))

    def _sample_term(self, rng: np.random.Generator, max_token_count: int) -> Block:
        while True:
            term = choose_random(rng, self._terms)
            if len(term.elements) <= max_token_count:
                return term

    def _generate_script(self, rng: np.random.Generator, script_token: str) -> Block:
        if rng.random() < 0.7:
            return choose_random(rng, self._scripts[script_token])
        if rng.random() < 0.15:
            if script_token == "^":
                return self._library.sample_symbol(rng, "\\prime")
            return self._generate_number(rng, max_digit_count=2).scale_by(0.6)
        if rng.random() < 0.6:
            letters = [self._sample_letter(rng) for _ in range(choose_random(rng, (1, 1, 2, 2, 3)))]
            return arrange_in_row(rng, letters, gap=0.2).scale_by(rng.uniform(0.5, 0.8))
        return self._sample_term(rng, max_token_count=12).scale_by(rng.uniform(0.5, 0.75))

    def _generate_number(self, rng: np.random.Generator, max_digit_count: int) -> Block:
        digit_count = rng.integers(1, max_digit_count + 1)
        symbols = [self._library.sample_symbol(rng, choose_random(rng, _DIGITS)) for _ in range(digit_count)]
        if digit_count > 1 and rng.random() < 0.25:
            point = self._library.sample_symbol(rng, ".")
            symbols.insert(rng.integers(1, digit_count), point.translate(0, 0.45 - point.box[3]))
        return arrange_in_row(rng, symbols, gap=0.2)

    def _add_radical(self, rng: np.random.Generator, radicand: Block) -> Block:
        """Enclose `radicand` in the one of several random radical signs that needs the least stretching."""
        padding = np.array([-0.6 - 0.2 * radicand.size[1], -0.35, 0.15, 0.05])
        box = radicand.box + padding + rng.normal(0, 0.08, 4)
        size = np.maximum(box[2:] - box[:2], 0.1)
        candidates = [choose_random(rng, self._library.symbols["\\sqrt"]) for _ in range(12)]
        radical = min(candidates, key=lambda candidate: abs(np.log(candidate.size / size)).sum())
        return Block.join([radical.fit_to_box(box), radicand, "sqrt_end"])

    def _add_brackets(self, rng: np.random.Generator, content: Block, gap: float) -> Block:
        tokens = choose_random(rng, _BRACKET_PAIRS)
        top = min(content.box[1], -0.55) - rng.uniform(0, 0.2)
        bottom = max(content.box[3], 0.5) + rng.uniform(0, 0.2)
        brackets = [self._library.sample_symbol(rng, token) for token in tokens]
        left, right = (bracket.fit_to_box([0, top, bracket.size[0], bottom]) for bracket in brackets)
        return arrange_in_row(rng, [left, content, right], gap * 0.6)

    def _generate_factor(self, rng: np.random.Generator, depth: int, gap: float) -> Block:
        # Values from this threshold up select a factor that contains a nested expression.
        nesting_threshold = 0.74
        selector = rng.random() * (1 if depth < _MAX_NESTING_DEPTH else nesting_threshold)
        if selector < 0.42:
            return self._sample_term(rng, _MAX_TERM_TOKEN_COUNT if depth == 0 else 10)
        if selector < 0.48:
            return self._generate_number(rng, max_digit_count=4)
        if selector < nesting_threshold:
            letter = self._sample_letter(rng)
            script_tokens = choose_random(rng, ["", "", "_", "_", "^", "^", "^", "_^"])
            subscript = self._generate_script(rng, "_") if "_" in script_tokens else None
            superscript = self._generate_script(rng, "^") if "^" in script_tokens else None
            return attach_scripts(rng, letter, subscript=subscript, superscript=superscript)
        nested = self._generate_expression(rng, depth + 1, gap)
        if selector < 0.86:
            bar = choose_random(rng, self._library.symbols["\\frac"])
            return build_fraction(rng, bar, nested, self._generate_expression(rng, depth + 1, gap))
        if selector < 0.89:
            return self._add_radical(rng, nested)
        exponent = self._generate_script(rng, "^") if rng.random() < 0.25 else None
        return attach_scripts(rng, self._add_brackets(rng, nested, gap), superscript=exponent)

    def _generate_expression(self, rng: np.random.Generator, depth: int, gap: float) -> Block:
        minus = self._library.sample_symbol(rng, "-")
        parts = [minus] if rng.random() < 0.08 else []
        term_count = choose_random(rng, (1, 2, 2, 3, 3, 4) if depth == 0 else (1, 1, 1, 2))
        for index in range(term_count):
            if index > 0:
                token = choose_random(rng, _TOP_LEVEL_INFIX_TOKENS if depth == 0 else _NESTED_INFIX_TOKENS)
                parts.append(self._library.sample_symbol(rng, token).translate(0, 0.5 if token == "," else 0))
            factors = [self._generate_factor(rng, depth, gap) for _ in range(choose_random(rng, (1, 1, 1, 2)))]
            parts.append(arrange_in_row(rng, factors, gap * 0.7))
        return arrange_in_row(rng, parts, gap)

    def __call__(self, rng: np.random.Generator) -> Block:
        """Return a real or a generated formula. Half of them have substituted symbols."""
        while True:
            if rng.random() < 0.5:
                block = choose_random(rng, self._real_formulas)
                max_token_count = _MAX_REAL_TOKEN_COUNT
            else:
                block = self._generate_expression(rng, depth=0, gap=rng.uniform(0.15, 0.6))
                max_token_count = _MAX_GENERATED_TOKEN_COUNT
            if len(block.elements) <= max_token_count:
                return self._substitute_symbols(rng, block) if rng.random() < 0.5 else block
