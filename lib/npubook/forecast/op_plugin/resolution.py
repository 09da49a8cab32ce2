"""Finds the C++ function that implements a registered overload, or that a call refers to."""

from collections import defaultdict
from collections.abc import Sequence

from npubook.forecast.op_plugin.definitions import Definition, DefinitionIndex
from npubook.forecast.op_plugin.registry import Registration, SchemaParameter
from npubook.forecast.op_plugin.symbolic import UNKNOWN_TENSOR, get_kind, get_type_kind
from npubook.runtime.operator_rules.expressions import Expression

_IMPLICIT_CONVERSIONS = (("number", "scalar"), ("number", "list"), ("list", "tensor_list"))
_DEFAULT_VALUES: dict[str | None, Expression] = {"None": None, "True": True, "False": False, "Mean": 1, "[]": ("list",)}


def parse_default(parameter: SchemaParameter) -> Expression:
    """Return the default of `parameter`; an unknown value if it has none, or one that is not a simple literal."""
    kind, text = get_type_kind(parameter.type_name), parameter.default or ""
    if text in _DEFAULT_VALUES:
        return _DEFAULT_VALUES[text]
    if text[:1] in ("'", '"'):
        return text[1:-1]
    if kind != "list" and text.lstrip("-").replace(".", "", 1).isdecimal():
        return float(text) if "." in text else int(text)
    return ("unknown", kind)


def _count_conversions(argument_kinds: Sequence[str], type_names: Sequence[str]) -> int | None:
    """Return how many arguments of `argument_kinds` need a conversion to `type_names`; None if one has none."""
    pairs = list(zip(argument_kinds, map(get_type_kind, type_names), strict=False))
    mismatches = [pair for pair in pairs if all(pair) and pair[0] != pair[1]]
    is_viable = len(argument_kinds) <= len(type_names) and all(pair in _IMPLICIT_CONVERSIONS for pair in mismatches)
    return len(mismatches) + pairs.count(("", "dimname")) if is_viable else None  # only parameters hold such names


def _select_signatures(argument_kinds: Sequence[str], signatures: Sequence[Sequence[str]]) -> list[int]:
    """Return the indices of the lists of types in `signatures` that fit `argument_kinds` best."""
    costs = {
        index: (len(type_names) > len(argument_kinds), conversion_count)
        for index, type_names in enumerate(signatures)
        if (conversion_count := _count_conversions(argument_kinds, type_names)) is not None
    }
    return [index for index, cost in costs.items() if cost == min(costs.values())]


def select_overload(
    candidates: list[Definition], argument_kinds: Sequence[str], caller: Definition | None = None
) -> Definition | None:
    """Return the function in `candidates` that `caller` selects with `argument_kinds`; None if that is unclear.

    Of the functions whose parameters have the same kinds, it is the last one that precedes `caller`.
    """
    candidates = [candidate for candidate in candidates if candidate is not caller]
    if len(candidates) == 1 and len(argument_kinds) <= len(candidates[0].parameters):
        return candidates[0]
    signatures = [[parameter.type_name for parameter in candidate.parameters] for candidate in candidates]
    indices = _select_signatures(argument_kinds, signatures)
    if len({tuple(map(get_type_kind, signatures[index])) for index in indices}) != 1:
        return None
    best = [candidates[index] for index in indices]
    return ([function for function in best if caller and function.line < caller.line] or best)[-1]


def _get_output_variant(name: str) -> str:
    """Return the name of the `out` variant of the functional or in-place ATen function `name`."""
    return f"{name.removesuffix('_')}_out"


class Dispatcher:
    """The implementations of the registered overloads."""

    def __init__(self, registrations: list[Registration], index: DefinitionIndex) -> None:
        """Create the dispatcher for `registrations`, whose functions are in `index`."""
        self._index = index
        self._dense_registrations: dict[str, list[Registration]] = defaultdict(list)
        for registration in registrations:
            if registration.namespaces != ("sparse",):
                self._dense_registrations[registration.function_name.removesuffix("_symint")].append(registration)

    def find_implementation(self, registration: Registration, namespace: str) -> Definition | None:
        """Return the function in `namespace` that implements `registration`; None if it is not found."""
        name = registration.function_name + "_sparse" * (namespace == "sparse")
        candidates = [
            function
            for function in self._index.functions.get(name, ())
            if function.namespace == namespace and len(function.parameters) == len(registration.parameters)
        ]
        generated = [function for function in candidates if function.overload == registration.overload]
        handwritten = [function for function in candidates if not function.overload]
        kinds = [get_type_kind(parameter.type_name) for parameter in registration.parameters]
        return generated[0] if generated else select_overload(handwritten, kinds)

    def is_registered(self, name: str) -> bool:
        """Return whether an overload of the ATen function `name`, such as `add` or `add_out`, is registered."""
        name = name.removesuffix("_symint")
        return name in self._dense_registrations or _get_output_variant(name) in self._dense_registrations

    def resolve_call(self, name: str, arguments: list[Expression]) -> tuple[Definition, list[Expression]] | None:
        """Return the implementation that the call of `at::name` reaches, and its arguments; None if it is unclear."""
        name = name.removesuffix("_symint")
        if name in self._dense_registrations or not arguments:
            return self._resolve_registered_call(name, arguments)
        output = arguments[0] if name.endswith("_") else UNKNOWN_TENSOR  # torch implements it with the `out` overload
        return self._resolve_registered_call(_get_output_variant(name), [output, *arguments])

    def _resolve_registered_call(
        self, name: str, arguments: list[Expression]
    ) -> tuple[Definition, list[Expression]] | None:
        """Resolve the call of the registered ATen function `name`, whose `arguments` start with the outputs."""
        candidates = self._dense_registrations.get(name, [])
        orders = [sorted(candidate.parameters, key=lambda item: not item.is_output) for candidate in candidates]
        viable = [
            (candidate, order)
            for candidate, order in zip(candidates, orders, strict=True)
            if all(parameter.default is not None for parameter in order[len(arguments) :])
        ]
        signatures = [[parameter.type_name for parameter in order] for _, order in viable]
        indices = _select_signatures(list(map(get_kind, arguments)), signatures)
        if len(indices) != 1:
            return None
        registration, order = viable[indices[0]]
        values = dict(zip(order, [*arguments, *map(parse_default, order[len(arguments) :])], strict=True))
        function = self.find_implementation(registration, registration.namespaces[0])
        return (function, [values[parameter] for parameter in registration.parameters]) if function else None
