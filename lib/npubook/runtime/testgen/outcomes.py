"""Describes what the assertions of a test show, in words for its name."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .assertions import Assertion
from .observer import ObservedBehavior

_PLAIN_ITEMS = re.compile(r"_of_(ints|floats|strs|bools|Tensors|Parameters|modules|Nodes)$")
"""The item types that a name may mention."""
_EMPTY_LITERALS = {"[]": "list", "()": "tuple", "{}": "dict", "set()": "set", '""': "string"}


def get_checked_noun(expression: str) -> str:
    """Return the variable, attribute or setting that `expression` reads, such as `guards` for `len(env.guards)`."""
    expression = re.sub(r"^.* for [\w, ]+ in | if .* else .*|\.items\(\)", "", expression)
    paths = re.findall(r"(?<![\w.\"'])(?!(?:len|list|str|repr|sorted|type)\()[A-Za-z_][\w.]*", expression)
    parts = ([path for path in paths if "." in path] or paths)[-1].split(".")
    if len(parts) > 2 and parts[0] != "torch" and parts[1].startswith("_"):
        del parts[1]
    if parts[0] == "os" or "os.listdir" in expression:
        return "directory"
    if parts == ["torch", "load"]:
        return "file"
    parts = [part for part in parts if part not in ("__dict__", "values")] or parts
    noun = parts[-1] if parts[0] == "torch" else parts[:2][-1]
    return (
        parts[0] if noun in ("tolist", "get", "getvalue", "shape", "dtype") else re.sub(r"^_*(get|is|are)_", "", noun)
    )


def _describe_effect(effects: Sequence[Assertion], inputs: Sequence[Assertion]) -> str:
    """Return words for the state that most of `effects` check, such as `clears_cache`. `inputs` held before."""
    nouns = [get_checked_noun(item.expression) for item in effects]
    noun = max(nouns, key=nouns.count)
    effect = effects[nouns.index(noun)]
    if effect.expected.startswith("mock.call("):
        return f"calls_{effect.expression.rpartition('.')[2].removeprefix('mock_')}"
    if effect.expression == "calls":
        return "invokes_callback"
    if noun == "output":
        return "changes_later_output"
    if "os.path.isfile" in effect.expression:
        return "creates_file" if effect.expected == "True" else "removes_file"
    is_whole = not re.search(r"\[|\.\w+\.", effect.expression)
    is_empty = effect.kind == "none" or effect.expected in (*_EMPTY_LITERALS, "0" if effect.kind == "length" else "[]")
    if is_empty and is_whole:
        path = re.sub(r"^\w+\((.*)\)$", r"\1", effect.expression)
        has_old_value = any(path in item.expression and item.kind != "none" for item in inputs)
        return f"{'clears' if has_old_value else 'initializes'}_{noun}"
    is_scalar = not effect.expression.startswith("len(") and re.fullmatch(r'[\w."-]+', effect.expected)
    return f"{'sets' if is_scalar and is_whole else 'updates'}_{noun}"


def _describe_result(name: str, noun: str, result: Sequence[Assertion]) -> str:
    """Return words for the value of the variable `name`, of the type `noun`, on which `result` has assertions."""
    own = {item.kind: item.expected for item in result if item.expression in (name, f"len({name})")}
    value = own.get("value", "")
    if any(".__members__" in item.expression for item in result):
        return "defines_members"
    if any(item.expression.startswith(f"{name}.__args__") for item in result):
        return "is_alias_of_expected_types"
    if "none" in own:
        return "returns_none"
    if value in _EMPTY_LITERALS or own.get("length") == "0":
        return f"returns_empty_{_EMPTY_LITERALS.get(value, 'result')}"
    if re.fullmatch(r"True|False|NotImplemented|torch\.[\w.]+", value):
        return f"returns_{value.rpartition('.')[2]}"
    if noun in ("int", "float"):
        return "returns_zero" if value == "0" else "returns_expected_number"
    if alias := next((item for item in result if item.kind == "alias"), None):
        return f"shares_storage_with_{alias.expected.partition('.')[0]}"
    kinds = {item.kind for item in result}
    if {"value", "device"} <= kinds and "type" not in own:
        is_on_device = any(item.uses_device for item in result)
        return "computes_values_on_device" if is_on_device else "returns_expected_values"
    if "shape" in kinds and "value" not in kinds:
        return "returns_expected_shape"
    if "_of_" in noun and not _PLAIN_ITEMS.search(noun):
        noun = noun.partition("_")[0]
    if noun in ("str", "tuple", "list", "dict", "expression"):
        noun = f"expected_{noun}"
    return f"returns_{re.sub('_str(?=s?$)', '_string', noun)}"


def describe_outcome(behavior: ObservedBehavior, result: Sequence[Assertion], effects: Sequence[Assertion]) -> str:
    """Return words, starting with a verb, for what the assertions `result` and `effects` of `behavior` show."""
    call, name = behavior.call, behavior.call.result_name
    if call.is_context:
        return f"{_describe_effect(effects, behavior.inputs)}_inside_block" if effects else "enters_block"
    if behavior.has_handle:
        return "runs_hook_until_removed" if call.follow_up else "registers_hook"
    returned = next((item.expected for item in result if item.kind == "identity" and item.expression == name), "")
    if any(item.reads_output for item in result) and not returned:
        if call.has_instance_name:
            is_computed = any(item.has_tensor_literal for item in result)
            return "computes_expected_output" if is_computed else f"creates_usable_{name}"
        return "returns_working_callable" if f"{name}(" in "".join(call.follow_up) else "returns_usable_object"
    if returned.endswith(".return_value"):
        return f"delegates_to_{returned.split('.')[-2].removeprefix('mock_')}"
    if returned and behavior.is_tensor_like and any(item.expression.startswith(returned) for item in effects):
        return f"modifies_{get_checked_noun(returned)}_in_place"
    if returned:
        noun = "same_" * ("." not in returned) + get_checked_noun(returned).removeprefix("other_")
        words = "returns_self" if returned == call.receiver else f"returns_{noun}"
        return f"{_describe_effect(effects, behavior.inputs)}_and_{words}" if effects else words
    if call.has_instance_name and not behavior.is_tensor_like:
        stores = any(get_checked_noun(item.expression).lstrip("_") in call.argument_names for item in result)
        return "stores_arguments" if stores else "initializes_state"
    words = _describe_result(name, behavior.result_noun, result)
    is_compared = behavior.is_tensor_like or any(item.kind == "value" and item.expression == name for item in result)
    if effects and not (result and (is_compared or re.match("returns_(True|False|none|empty)", words))):
        return _describe_effect(effects, behavior.inputs)
    return words
