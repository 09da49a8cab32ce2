"""Observes the calls of an API in its test script on the CPU, and adds them to its explanation."""

import ast
import json
import re
from collections.abc import Iterator, Sequence

from npubook.model.explanation import ExplainedError, ExplainedParameter, Explanation
from npubook.model.names import ApiName
from npubook.model.plan import GeneratedScript
from npubook.model.purpose import Switch
from npubook.model.source import SourceAnalysis
from npubook.runtime.protocol import OBSERVE_API, ObserveApiReply, ObserveApiRequest, ObservedApiCall, ObservedError
from npubook.source.explanation.actions import read_action
from npubook.source.explanation.examples import add_implied_imports, build_examples
from npubook.storage.cache.keys import ObservationKey
from npubook.storage.cache.store import get_or_compute
from npubook.util.python_ast import PARSE_ERRORS, get_dotted_name, get_last_name, iter_statements, parse_module
from npubook.workspace.fingerprints import Fingerprints
from npubook.workspace.interpreter import Interpreter

TIMEOUT_SECONDS = 300
MAX_TYPE_COUNT = 4
_GENERIC_TYPES = frozenset(("Tensor", "None", "bool", "int", "float", "str", "list", "tuple", "dict"))
_OPTIONAL_TYPE = re.compile(r"^(None|Any|object|Optional)\b|\b(None|Any|object)$|^Union\[.*\bNone\b")
_LOCATION_WORD = re.compile(r"host|addr|url|endpoint|server|path|file|dir")
_NAME_WORD = re.compile(r"name|key|prefix|target|id|group|fqn|source")
_CALLING_CONVENTION_ERROR = re.compile(r"unexpected keyword|takes no |(positional|keyword) argument|\(\d+ given\)")


def build_request(
    api: str, source: SourceAnalysis, script: GeneratedScript, never_call: str
) -> ObserveApiRequest | None:
    """Return the request that observes `api` in `script`, or None if `script` must not or cannot run on the CPU.

    It must not if the regular expression `never_call` matches a name of `api` or any name that `script` uses.
    """
    try:
        tree = parse_module(script.code)
    except PARSE_ERRORS:
        return None
    names = [api, source.canonical or api, *_iter_qualified_names(tree)]
    needs_device = script.needs_npu and all(case.origin in ("invariant", "author") for case in script.cases)
    if needs_device or script.strength == "exists" or any(re.search(never_call, name) for name in names):
        return None
    parameters = (source.explanation and source.explanation.parameters) or ()
    return ObserveApiRequest(
        api=api,
        code=_remove_mocking_tests(tree),
        examples=build_examples(script.code, ApiName(api).short_name),
        documented_example=_build_documented_example(api, source, never_call),
        substitutions=list(_iter_substitutions(parameters)),
    )


def _build_documented_example(api: str, source: SourceAnalysis, never_call: str) -> str | None:
    """Return the docstring's example of `api` with its imports; None if it is unusable or `never_call` matches."""
    code = source.explanation.documented_example if source.explanation else None
    if not (code and (program := add_implied_imports(code, ApiName(api)))):
        return None
    names = _iter_qualified_names(parse_module(program))
    return None if any(re.search(never_call, name) for name in names) else program


def _iter_substitutions(parameters: Sequence[ExplainedParameter]) -> Iterator[tuple[int, str, str | None]]:
    """Yield an unknown word for each of `parameters` whose default is a word, and None where that is the default.

    A parameter whose name or default refers to a host or a file is skipped.
    """
    for index, parameter in enumerate(parameters):
        is_location = _LOCATION_WORD.search(f"{parameter.name} {parameter.default}")
        if not is_location and re.fullmatch(r"None|'[a-z]\w*'", parameter.default or ""):
            yield index, parameter.name, None if parameter.default == "None" else "unknown"


def _remove_mocking_tests(tree: ast.Module) -> str:
    """Return the source of `tree` without the tests that use a mock, whose calls show nothing about real ones.

    A mock that calls the function which it replaces does not count.
    """
    mocking_names = {"Mock", "MagicMock", "patch", "create_autospec"}
    for function in (
        node for node in iter_statements(tree.body, include_nested=True) if isinstance(node, ast.FunctionDef)
    ):
        if not function.name.startswith("test") and _uses_mock(function, mocking_names):
            mocking_names.add(function.name)
    for cls in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        tests = [node for node in cls.body if isinstance(node, ast.FunctionDef) and node.name.startswith("test")]
        removed = [test for test in tests if "setUp" in mocking_names or _uses_mock(test, mocking_names)]
        cls.body = [node for node in cls.body if node not in removed] or [ast.Pass()]
    return ast.unparse(tree)


def _uses_mock(function: ast.FunctionDef, mocking_names: set[str]) -> bool:
    """Return whether `function` calls one of `mocking_names`, other than to observe a function or to save a state."""
    for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
        components = get_dotted_name(call.func).split(".")
        is_foreign = len(components) > 1 and components[0] not in ("mock", "self", "patch")
        is_spy = any(
            keyword.arg == "wraps" or get_last_name(keyword.value) in _list_constants(call) for keyword in call.keywords
        )
        if mocking_names.intersection(components) and not (is_foreign or is_spy or "dict" in components):
            return True
    return False


def _list_constants(call: ast.Call) -> list[object]:
    """Return the constants among the positional arguments of `call`."""
    return [item.value for item in call.args if isinstance(item, ast.Constant)]


def _iter_qualified_names(tree: ast.Module) -> Iterator[str]:
    """Yield each name that `tree` imports, and each dotted name in it with an imported first component expanded."""
    imports = {}
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imports[alias.asname or alias.name] = prefix + alias.name
    yield from imports.values()
    for root, dot, members in (get_dotted_name(node).partition(".") for node in ast.walk(tree)):
        yield imports.get(root, root) + dot + members


def run_observation(
    interpreter: Interpreter, fingerprints: Fingerprints, request: ObserveApiRequest
) -> ObserveApiReply:
    """Return the reply of `interpreter` to `request`, which is cached unless the task did not finish."""

    def run_task() -> tuple[ObserveApiReply, bool]:
        """Return the reply, and whether it is complete."""
        reply = interpreter.run_task(OBSERVE_API, request, TIMEOUT_SECONDS)
        return reply.data, not reply.problem and "calls" in reply.data

    key = ObservationKey(json.dumps(request), fingerprints.torch_source, fingerprints.environment, tests="")
    return get_or_compute(key, run_task, is_complete=lambda result: result[1])[0]


def merge_observations(source: SourceAnalysis, api: str, reply: ObserveApiReply) -> Explanation:
    """Return the explanation in `source` with the argument types, results, errors and example of `api` in `reply`."""
    explanation = source.explanation
    assert explanation
    parameters, calls = explanation.parameters or (), reply.get("calls", [])
    returned = [call for call in calls if "error" not in call and "probed_key" not in call]
    identities = {_get_name(parameters, call["returned_key"]) if "returned_key" in call else None for call in returned}
    changes = (_get_name(parameters, key) for call in returned for key in call["changed_keys"])
    probe_errors = [call["error"]["exception"] for call in calls if "probed_key" in call and "error" in call]
    result_types = tuple(dict.fromkeys(call["result_type"] for call in returned))
    subclasses = tuple(dict.fromkeys(call.get("receiver_subclass", "") for call in returned))
    observed = [_observe_parameter(item, parameters, calls) for item in parameters]
    is_documented = reply.get("is_example_documented", False)
    has_arbitrary_argument = any(map(_has_unproven_type, observed)) or _has_placeholder(parameters, calls)
    is_example_doubtful = source.kind == "class" and not is_documented and has_arbitrary_argument
    explanation = explanation.copy_with(observed_switches=tuple(_iter_switches(returned)))
    if explanation.observed_switches and source.native and source.lacks_stated_purpose:
        explanation = explanation.copy_with(action=read_action(ApiName(api).short_name, None, explanation, False))
    return explanation.copy_with(
        parameters=explanation.parameters
        and tuple(item.copy_with(observed_types=()) if _has_unproven_type(item) else item for item in observed),
        returned_call_count=len(returned),
        observed_types=result_types if all(result_types) and len(result_types) <= MAX_TYPE_COUNT else (),
        observed_subclasses=subclasses if all(subclasses) else (),
        observed_identity=identities.pop() if len(identities) == 1 else None,
        observed_changes=tuple(dict.fromkeys(filter(None, changes))),
        errors=tuple(_merge_errors(explanation, ApiName(api).short_name, source.kind, calls)),
        is_read_only=explanation.is_read_only or (source.kind == "property" and "AttributeError" in probe_errors),
        example=None if is_example_doubtful else reply.get("example"),
        is_example_documented=is_documented,
    )


def _iter_switches(calls: Sequence[ObservedApiCall]) -> Iterator[Switch]:
    """Yield each setting that all `calls` set to their first argument, or to one value during their `with` block.

    One of `calls` must have changed it.
    """
    for getter in calls[0].get("settings", [{}])[0] if calls else ():
        histories = [[settings.get(getter) for settings in call.get("settings", [{}, {}])] for call in calls]
        arguments = [call["arguments"][0]["text"] if call["arguments"] else "" for call in calls]
        if all(len(set(history)) == 1 for history in histories):
            continue
        if all(len(history) == 4 and history[3] == history[0] for history in histories):
            scoped_value, *other_values = {history[2] for history in histories}
            if scoped_value and not other_values and not any(arguments):
                yield Switch(getter=f"{getter}()", scoped_value=scoped_value)
        elif [history[1:] for history in histories] == [[argument] for argument in arguments]:
            yield Switch(getter=f"{getter}()")


def _get_name(parameters: Sequence[ExplainedParameter], key: int | str) -> str | None:
    """Return the name of the one of `parameters` that takes the argument `key`; None if overloads leave it open."""
    if isinstance(key, str):
        return key
    for index, parameter in enumerate(parameters):
        if parameter.is_keyword_only or not parameter.is_in_all_overloads:
            break
        if index == key or parameter.name.startswith("*"):
            return parameter.name
    return None


def _observe_parameter(
    parameter: ExplainedParameter, parameters: Sequence[ExplainedParameter], calls: Sequence[ObservedApiCall]
) -> ExplainedParameter:
    """Return `parameter`, one of `parameters`, with what `calls` show about it."""
    probes = (call for call in calls if "probed_key" in call)
    probe = next((call for call in probes if _get_name(parameters, call["probed_key"]) == parameter.name), None)
    types = (
        argument["type"]
        for call in calls
        if "result_type" in call
        for argument in call["arguments"]
        if argument["type"] and _get_name(parameters, argument["key"]) == parameter.name
    )
    is_optional = parameter.default == "None" or _OPTIONAL_TYPE.search(parameter.type or "")
    return parameter.copy_with(
        observed_types=tuple(dict.fromkeys(types))[:MAX_TYPE_COUNT],
        none_error=probe["error"]["exception"] if probe and "error" in probe and not is_optional else None,
        accepts_none=bool(probe and "error" not in probe and not is_optional),
    )


def _has_unproven_type(parameter: ExplainedParameter) -> bool:
    """Return whether the untyped `parameter` got a generic value, and nothing shows that the API needs one like it.

    The evidence is a default other than None, a test of its class, or that None in its place fails.
    """
    is_generic = not _GENERIC_TYPES.isdisjoint(parameter.observed_types)
    is_constrained = parameter.tested_types or parameter.none_error
    return is_generic and not (parameter.type or is_constrained or parameter.default not in (None, "None"))


def _has_placeholder(parameters: Sequence[ExplainedParameter], calls: Sequence[ObservedApiCall]) -> bool:
    """Return whether the first of `calls` passes the string `name` to one of `parameters` that is not a name."""
    keys = (item["key"] for call in calls[:1] for item in call["arguments"] if item["text"] == "'name'")
    return any(not _NAME_WORD.search(_get_name(parameters, key) or "name") for key in keys)


def _is_raised_by(observed: ObservedError, error: ExplainedError) -> bool:
    """Return whether `observed` has the class of `error` and passed through its statement."""
    first_line, last_line = error.lines or (0, -1)
    return observed["exception"] == error.exception and any(
        path.endswith("/" + error.file) and first_line <= line <= last_line for path, line in observed["frames"]
    )


def _merge_errors(
    explanation: Explanation, name: str, kind: str | None, calls: Sequence[ObservedApiCall]
) -> Iterator[ExplainedError]:
    """Yield the errors of `explanation`, confirmed if one of the `calls` of `name` raised them, then the other ones.

    A probe only confirms errors.
    """
    failures = [call for call in calls if "error" in call]
    for error in explanation.errors:
        yield error.copy_with(is_confirmed=any(_is_raised_by(call["error"], error) for call in failures))
    seen = set()
    for call in (call for call in failures if "probed_key" not in call):
        observed = call["error"]
        key = observed["exception"], re.sub(r"\d+|'[^']*'", "", observed["message"])
        is_known = key in seen or any(_is_raised_by(observed, error) for error in explanation.errors)
        if not (is_known or _CALLING_CONVENTION_ERROR.search(observed["message"])):
            seen.add(key)
            depends_on_state = kind == "property" or (
                kind == "method" and not (call["arguments"] or "receiver" in call)
            )
            yield ExplainedError(
                exception=observed["exception"],
                origin="call",
                message=observed["message"],
                call="" if depends_on_state or "subclass" in call else _format_call(name, call),
                subclass=call.get("subclass", ""),
                is_confirmed=True,
            )


def _format_call(name: str, call: ObservedApiCall) -> str:
    """Return the source of `call` to the function or method `name`."""
    keywords = (f"{item['key']}=" if isinstance(item["key"], str) else "" for item in call["arguments"])
    arguments = (keyword + item["text"] for keyword, item in zip(keywords, call["arguments"], strict=True))
    receiver = f"{call['receiver']}." if "receiver" in call else ""
    return f"{receiver}{name}({', '.join(arguments)})"
