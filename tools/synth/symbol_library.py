"""Real handwritten math symbols, indexed by token, with statistics of their size and position."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tools.data.formula_trees import SCRIPT_TOKENS, Node
from tools.synth.blocks import Block, TokenStrokes
from tools.synth.sampling import choose_random

RELATIONS = ("=", "<", ">", "\\leq", "\\geq", "\\neq", "\\in", "\\rightarrow")
OPERATORS = ("+", "-", "\\times", "\\pm", "\\div")
INFIX_TOKENS = frozenset({*RELATIONS, *OPERATORS, "\\cdot", ","})

_AXIS_TOKENS = ("=", "+", "-", "\\frac")  # Their centers lie on the math axis.
_SCRIPT_SYMBOL_TOKENS = ("\\prime", "\\infty", "\\rightarrow")  # They are collected from scripts too.
_MIN_AXIS_SAMPLE_COUNT = 5


def build_symbol_block(node: Node) -> Block:
    """Return the strokes of `node` without those of its child rows."""
    return Block((TokenStrokes.from_strokes(node.token, node.strokes),))


def iterate_rows(rows: Iterable[list[Node]], context: str = "") -> Iterator[tuple[str, list[Node]]]:
    """Yield `rows` and all rows nested in them, depth first, each with its context.

    The context is the token that opens the row, or the script token for anything within a script. It is empty at
    the top level.
    """
    for row in rows:
        yield context, row
        for node in row:
            for opening_token, child_row in node.rows.items():
                inherits_context = context in SCRIPT_TOKENS and opening_token not in SCRIPT_TOKENS
                yield from iterate_rows([child_row], context if inherits_context else opening_token)


class SymbolLibrary:
    """The symbols of `trees`, and the median height of each token."""

    def __init__(self, trees: Sequence[list[Node]]) -> None:
        self.symbols: dict[str, list[Block]] = defaultdict(list)
        axis_fractions = defaultdict(list)  # The fraction of a symbol's height that is above the axis.
        for context, row in iterate_rows(trees):
            blocks = [build_symbol_block(node) for node in row]
            for index, (node, block) in enumerate(zip(row, blocks, strict=True)):
                if context in SCRIPT_TOKENS and node.token not in _SCRIPT_SYMBOL_TOKENS:
                    continue
                self.symbols[node.token].append(block)
                for neighbor in blocks[max(index - 1, 0) : index] + blocks[index + 1 : index + 2]:
                    if neighbor.tokens[0] in _AXIS_TOKENS:
                        axis_fractions[node.token].append((neighbor.center[1] - block.box[1]) / max(block.size[1], 0.3))
        self.median_heights = {
            token: float(np.median([block.size[1] for block in blocks])) for token, blocks in self.symbols.items()
        }
        self._axis_fractions = {
            token: float(np.median(fractions))
            for token, fractions in axis_fractions.items()
            if len(fractions) >= _MIN_AXIS_SAMPLE_COUNT
        }

    def estimate_axis(self, symbol: Block) -> float:
        """Return the y coordinate at which the math axis crosses `symbol`."""
        token = symbol.tokens[0]
        fraction = 0.5 if token in INFIX_TOKENS else self._axis_fractions.get(token, 0.5)
        return float(symbol.box[1] + symbol.size[1] * fraction)

    def sample_symbol(self, rng: np.random.Generator, token: str) -> Block:
        """Return a random symbol for `token`, aligned with the axis and scaled toward the token's median height."""
        symbol = choose_random(rng, self.symbols[token])
        is_flat = token in INFIX_TOKENS or token == "."
        scale = 1.0 if is_flat else float(self.median_heights[token] / symbol.size[1]) ** 0.6
        return symbol.translate(0, -self.estimate_axis(symbol) * scale, scale)
