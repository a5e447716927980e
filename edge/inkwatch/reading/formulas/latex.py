"""The grammar of the formula reader's tokens, and their conversion to LaTeX.

A token is either the LaTeX name of a symbol, or it opens, separates or closes a group.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

END = "end"
# Each token that opens a group, with the separator and closing tokens that must follow it, in order.
GROUPS = {
    "_": ("_end",),
    "^": ("^end",),
    "\\frac": ("over", "frac_end"),
    "\\sqrt": ("sqrt_end",),
    "root": ("of", "sqrt_end"),
}
STRUCTURAL_TOKENS = frozenset({END, "_", "^"}.union(*GROUPS.values()))  # tokens that have no ink

_LATEX_BY_TOKEN = {
    "_": "_ {",
    "^": "^ {",
    "\\frac": "\\frac {",
    "\\sqrt": "\\sqrt {",
    "root": "\\sqrt [",
    "over": "} {",
    "of": "] {",
} | {required_tokens[-1]: "}" for required_tokens in GROUPS.values()}
_SCRIPT_TOKENS = ("_", "^")
_OPERATORS_WITH_LIMITS = ("\\int", "\\sum", "\\lim")
_OPENING_TOKENS = (*GROUPS, "over", "of")
_ALLOWED_SCRIPTS_AFTER = {"_end": ("^",)} | dict.fromkeys((*_OPENING_TOKENS, "^end", END), ())


class LatexGrammarState(NamedTuple):
    """The state of a pushdown automaton that accepts only well-formed formulas."""

    pending_tokens: tuple[str, ...] = (END,)  # a stack of the tokens that are still required; the last comes next
    previous_token: str = END

    def allows_token(self, token: str) -> bool:
        if token in _SCRIPT_TOKENS:
            return token in _ALLOWED_SCRIPTS_AFTER.get(self.previous_token, _SCRIPT_TOKENS)
        if token in STRUCTURAL_TOKENS:
            return token == self.pending_tokens[-1] and self.previous_token not in _OPENING_TOKENS
        # Within the index of a root, the "]" of either token would close the index.
        return token not in ("]", "root") or "of" not in self.pending_tokens

    def consume_token(self, token: str) -> LatexGrammarState:
        if token == self.pending_tokens[-1]:
            return LatexGrammarState(self.pending_tokens[:-1], token)
        return LatexGrammarState(self.pending_tokens + GROUPS.get(token, ())[::-1], token)


def get_symbol_name(token: str) -> str:
    """Return the LaTeX name of the symbol that `token` is written with."""
    return "\\sqrt" if token == "root" else token


def format_latex(tokens: Sequence[str]) -> str:
    """Convert `tokens` to LaTeX with a space between LaTeX tokens, as in the CROHME data set."""
    parts = []
    for previous_token, token in pairwise([END, *tokens]):
        if previous_token in _OPERATORS_WITH_LIMITS and token in _SCRIPT_TOKENS:
            parts.append("\\limits")
        parts.append(_LATEX_BY_TOKEN.get(token, token))
    return " ".join(parts)
