"""The grammar of the arithmetic reader's tokens, and their conversion to text.

A token is either a character, or it opens, separates or closes a fraction, an exponent or an answer box.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from inkwatch.reading.sums.parser import ANSWER_BOX

END = "end"
NEW_LINE = "\n"
STRUCTURAL_TOKENS = frozenset({END, NEW_LINE, "over", "frac_end", "^", "^end"})  # tokens that have no ink

_BOX_START = ANSWER_BOX[0]
_BOX_END = ANSWER_BOX[1]
# Each token that opens a group, with the separator and closing tokens that must follow it, in order.
_GROUPS = {"\\frac": ("over", "frac_end"), "^": ("^end",), _BOX_START: (_BOX_END,)}


class ArithmeticGrammarState(NamedTuple):
    """The state of a pushdown automaton that accepts only balanced groups, with no line break inside a group."""

    pending_tokens: tuple[str, ...] = (END,)  # a stack of the tokens that are still required; the last comes next

    def allows_token(self, token: str) -> bool:
        if token == NEW_LINE:
            return len(self.pending_tokens) == 1
        return token in (self.pending_tokens[-1], "^") or token not in (*STRUCTURAL_TOKENS, _BOX_END)

    def consume_token(self, token: str) -> ArithmeticGrammarState:
        if token == self.pending_tokens[-1]:
            return ArithmeticGrammarState(self.pending_tokens[:-1])
        return ArithmeticGrammarState(self.pending_tokens + _GROUPS.get(token, ())[::-1])


def _parenthesize_compound(text: str) -> str:
    is_atom = re.fullmatch(rf"[\d.,]+|\w|[({_BOX_START}][\d.,]*[){_BOX_END}]", text)
    return text if is_atom else f"({text})"


def detokenize(tokens: Sequence[str]) -> str:
    """Convert `tokens` to the checker's notation, which includes answer boxes."""
    stack = [""]  # the text of each open group
    for previous_token, token in pairwise([END, *tokens]):
        if token in ("\\frac", "over", "^"):
            stack.append("")
        elif token == "frac_end":
            denominator = _parenthesize_compound(stack.pop())
            numerator = _parenthesize_compound(stack.pop())
            if stack[-1][-1:].isdigit():  # a mixed number
                stack[-1] += " "
            stack[-1] += f"{numerator}/{denominator}"
        elif token == "^end":
            exponent = _parenthesize_compound(stack.pop())
            stack[-1] += f"^{exponent}"
        else:
            if previous_token in ("^end", "frac_end") and token.isdigit():
                stack[-1] += " "
            stack[-1] += token
    return stack[0]


def format_for_display(text: str) -> str:
    """Show an empty answer box as □, and a filled one as its content."""
    return re.sub(f"[{ANSWER_BOX}]", "", text.replace(ANSWER_BOX, "□")).replace("…", "……")
