"""Finds calls of an API that returns an inner function, each with a follow-up that calls that function."""

from __future__ import annotations

import ast
import itertools

from ..call_spec import CallSpec
from ..inputs.candidates import CallGenerator
from ..live_api import LiveParameter, parse_function

MAX_CALL_COUNT = 4
_VARIADIC_FUNCTION = "lambda *args: len(args)"


def build_closure_calls(generator: CallGenerator) -> list[CallSpec]:
    """Return calls of the API of `generator` whose follow-up passes the result arguments of its declared types.

    A function that the API wraps accepts any arguments.
    """
    tree = parse_function(generator.api.raw_object)
    nodes = list(ast.walk(tree))[1:] if tree else []
    returned = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.Return) and node.value}
    closure = next((node for node in nodes if isinstance(node, ast.FunctionDef) and node.name in returned), None)
    if closure is None:
        return []
    required = closure.args.args[: len(closure.args.args) - len(closure.args.defaults)]
    signature = tuple(
        LiveParameter(item.arg.replace("self", "instance"), ast.unparse(item.annotation) if item.annotation else "")
        for item in required
    )
    signature = signature or (LiveParameter("arg"),) * bool(closure.args.vararg)
    rows = generator.argument_generator.generate_arguments(signature, MAX_CALL_COUNT)
    calls = []
    for call, row in itertools.product(itertools.islice(generator.generate_calls(), 1), rows):
        for argument in call.arguments or ():
            if argument.value in generator.recipes.data["types"]["Callable"]:
                call = call.bind_argument(argument.name, _VARIADIC_FUNCTION)
        use = CallSpec("{it}", row)
        calls.append(call.copy_with(origin="closure", follow_up=(*use.setup_lines, f"output = {use.expression}")))
    return calls
