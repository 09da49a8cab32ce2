"""The meaning of the check macros of CANN's SDK, and the expansion of the macros that a repository defines."""

from collections.abc import Callable
from dataclasses import dataclass

from npubook.forecast.cpp.lexer import split_arguments
from npubook.forecast.cpp.syntax import Node

_LOGGING_PREFIXES = ("OP_LOG", "L2_DFX_", "L0_DFX", "REPORT_")
_SKIPPED_CHECKS = ("NULL", "COMM_INPUT", "SHAPE_", "RESULT_DTYPE_CAST_FAILED", "TENSORLIST_SIZE_EQUAL")
IGNORED_PREFIXES = (*_LOGGING_PREFIXES, "CHECK_NOT_NULL", *(f"OP_CHECK_{check}" for check in _SKIPPED_CHECKS))
"""Macros that only log, or whose checks no `Rejection` describes."""


@dataclass(frozen=True)
class CheckMacro:
    """A macro whose first `operand_count` arguments are expressions from which `build_failure` builds its test."""

    operand_count: int
    build_failure: Callable[..., Node]
    returns_argument: bool = False
    """Whether it returns the next argument on failure; otherwise it executes the last argument."""


def _build_dtype(tensor: Node) -> Node:
    """Return the expression for the dtype of `tensor`."""
    return Node("method", "GetDataType", (tensor,))


def _build_rank(tensor: Node) -> Node:
    """Return the expression for the rank of `tensor`."""
    return Node("method", "GetDimNum", (Node("method", "GetViewShape", (tensor,)),))


def _build_negation(test: Node) -> Node:
    """Return the expression `!test`."""
    return Node("unary", "!", (test,))


CHECK_MACROS = {
    "CHECK_RET": CheckMacro(1, _build_negation, returns_argument=True),
    "CHECK_COND": CheckMacro(1, _build_negation, returns_argument=True),
    "OP_CHECK": CheckMacro(1, _build_negation),
    "OP_CHECK_DTYPE_NOT_SUPPORT": CheckMacro(
        2, lambda a, b: _build_negation(Node("call", "CheckType", (_build_dtype(a), b)))
    ),
    "OP_CHECK_DTYPE_NOT_MATCH": CheckMacro(2, lambda a, b: Node("binary", "!=", (_build_dtype(a), b))),
    "OP_CHECK_DTYPE_NOT_SAME": CheckMacro(2, lambda a, b: Node("binary", "!=", (_build_dtype(a), _build_dtype(b)))),
    "OP_CHECK_MAX_DIM": CheckMacro(2, lambda a, b: Node("binary", ">", (_build_rank(a), b))),
    "OP_CHECK_MIN_DIM": CheckMacro(2, lambda a, b: Node("binary", "<", (_build_rank(a), b))),
    "OP_CHECK_WRONG_DIMENSION": CheckMacro(2, lambda a, b: Node("binary", "!=", (_build_rank(a), b))),
}


@dataclass(frozen=True)
class Macro:
    """A function-like `#define`."""

    parameters: list[str]
    body: list[str]

    def expand_call(self, argument_tokens: list[str]) -> list[str]:
        """Return the tokens of the body for the comma-separated `argument_tokens`."""
        arguments = split_arguments(argument_tokens)
        replacements = dict(zip(self.parameters, arguments, strict=False))
        remaining = arguments[len(self.parameters) :]
        replacements["__VA_ARGS__"] = [token for argument in remaining for token in (",", *argument)][1:]
        expanded = []
        for previous, token in zip(["", *self.body], self.body, strict=False):
            if token not in ("#", "##"):
                expanded += ['""'] if previous == "#" else replacements.get(token, [token])
        return expanded
