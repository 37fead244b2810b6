"""A bound on what a CEL expression can cost, from its text alone.

cel-cpp limits nesting and iterations, but neither the size of a value nor that of a regular expression. Words in
strings and comments are counted too, which errs only towards refusing.
"""

import math
import re
from collections import Counter
from collections.abc import Callable

_MAX_LENGTH = 10 << 10  # The API server's limit.
_MAX_COST = 100_000
_LOOP_WEIGHT = 10
_SPLIT_WEIGHT = 5
_MAX_PATTERN_BYTES = 1 << 15
_INSTRUCTIONS_PER_WEIGHT = 10

_CALL = r"(?://[^\n]*+|\s)*+\("
_LOOPS = ("all", "exists", "exists_one", "filter")
_MULTIPLIERS = re.compile(rf"\b(map|replace|join|format){_CALL}")
_BINDERS = re.compile(rf"\b(bind|optMap|optFlatMap|{'|'.join(_LOOPS)})(?={_CALL}(?://[^\n]*+|\W)*+(\w+))", re.ASCII)
_LITERAL = r"""[rR]"[^"]*"|[rR]'[^']*'|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_PATTERNS = re.compile(rf"\bmatches(?={_CALL}(?:\s*({_LITERAL})\s*\))?)")


def too_costly(expression: str, read_literal: Callable[[str], str]) -> str | None:
    """Why an expression is too costly to evaluate, or None if it is acceptable."""
    if len(expression) > _MAX_LENGTH:
        return f"it is longer than {_MAX_LENGTH} characters"
    if found := _MULTIPLIERS.search(expression):
        return f"moorage does not support {found[1]}()"
    if not all(literals := _PATTERNS.findall(expression)):
        return "moorage supports matches() only as a method with a literal pattern"
    sizes = [_instructions(read_literal(literal)) for literal in literals]
    if not all(sizes):
        return "the pattern of matches() is malformed or too large"
    words, binders = Counter(re.findall(r"\w+", expression, re.ASCII)), _BINDERS.findall(expression)
    bound = Counter(name for _, name in binders)
    # A value outgrows the text at most by as many times as each variable is used. Variables of one name share its
    # uses, and their product is greatest if they do so evenly.
    growth = math.prod(math.ceil(max(words[name] - bound[name], 1) / bound[name]) for _, name in binders)
    cost = len(expression) * growth
    if any(macro in _LOOPS for macro, _ in binders):
        cost *= _LOOP_WEIGHT * max(_SPLIT_WEIGHT if words["split"] else 1, sum(sizes) // _INSTRUCTIONS_PER_WEIGHT)
    return "it is too long, or uses its variables too often" if cost > _MAX_COST else None


def _instructions(pattern: str) -> int:
    """The size of a regular expression's RE2 program, or 0 if it does not compile."""
    import re2

    options = re2.Options()
    options.max_mem, options.log_errors = _MAX_PATTERN_BYTES, False
    try:
        return int(re2.compile(pattern, options).programsize)
    except re2.error:
        return 0
