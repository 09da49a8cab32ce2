"""Builds the candidate calls of a distributed API from its signature and the input rules."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..live_api import LiveApi, LiveParameter, find_signatures
from . import inputs
from .inputs import ArgumentRule

MAX_BASIC_CALL_COUNT = 9
_ABBREVIATION = re.compile(rf"(?<![\w.])({'|'.join(inputs.ABBREVIATIONS)})(?=\.)")
_COMMUNICATION = re.compile(r"\bdist\.(broadcast|scatter|gather|all_|reduce|barrier)")
_DELAYED_FILE = """\
if rank == 1:
    time.sleep(0.5)
    os.mkdir("arrived")"""


@dataclass(frozen=True)
class Call:
    """The choices that define one call."""

    name: str
    """What distinguishes it from the basic call, as part of a test name."""
    values: Mapping[str, str]
    """The source of each argument, by parameter name."""
    receiver_setup: str = ""
    root: int = 1
    """The source or destination rank."""
    caller_rank: int | None = None
    """The only rank that calls the API, or None for both."""
    scenario: str = "basic"
    subject: str = ""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The keywords that replace parameter names."""


@dataclass(frozen=True)
class Snippet:
    """The source of a call, as run by each rank."""

    setup: str
    expression: str
    peer_expression: str
    """What the other rank evaluates if only `caller_rank` calls the API; may be empty."""
    follow_up: str
    views: tuple[str, ...]
    """The expressions, apart from the result, whose change is asserted."""
    caller_rank: int | None
    observed_rank: int | None
    """The only rank whose data is specified after the call, or None for both."""


def expand_abbreviations(source: str) -> str:
    """Return `source` with the full module names in place of `inputs.ABBREVIATIONS`."""
    return _ABBREVIATION.sub(lambda match: inputs.ABBREVIATIONS[match[0]], source)


class CallBuilder:
    """Creates the calls of `api`. `receiver` is the recipe of its class, or None."""

    def __init__(self, api: LiveApi) -> None:
        """Find the receiver recipe and the signature of `api`, and the rule of each parameter."""
        self.api = api
        self.api_class = api.callee if api.is_constructor else api.owner_class
        class_names = [cls.__name__ for cls in getattr(self.api_class, "__mro__", ())]
        self.receiver = next((inputs.RECEIVERS[name] for name in class_names if name in inputs.RECEIVERS), None)
        self.server = self.receiver.server if self.receiver else ""
        self.is_member = bool(api.owner_class) and not (api.is_constructor or api.is_static)
        name = getattr(api.callee, "__name__", api.short_name)
        signatures = find_signatures(api.callee, name, self.is_member) if api.is_callable else [()]
        is_overloaded = "Overloaded function" in str(api.callee.__doc__)  # its first signature is variadic
        self.parameters = signatures[is_overloaded and len(signatures) > 1]
        self.context = f"{api.name}({','.join(parameter.name for parameter in self.parameters)})"
        self.rules = {item.name: rule for item in self.parameters if (rule := self._find_rule(item))}
        self.source = ""
        with contextlib.suppress(OSError, TypeError):
            self.source = inspect.getsource(api.callee)
        self.is_point_to_point = bool(re.match(r"i?(send|recv)", api.short_name)) and not api.owner_class
        self.is_replaced = bool(re.search(inputs.REPLACED_APIS, api.name))

    def use_fake_server(self) -> bool:
        """Make the receiver use its in-memory client instead of a server, and return whether it has one."""
        if not (self.receiver and (connection := self.receiver.fake_connection)):
            return False
        setups = tuple("\n".join([connection, *setup.split("\n")[1:]]) for setup in self.receiver.setups)
        self.receiver, self.server = self.receiver._replace(setups=setups), "fake"
        return True

    def _find_rule(self, parameter: LiveParameter) -> ArgumentRule | None:
        """Return the first rule for `parameter`, or None."""
        text = f"{parameter.name}: {parameter.annotation}"
        rules = inputs.SERVER_ARGUMENTS if self.server else inputs.RANK_ARGUMENTS
        matches = (rule for rule in rules if re.match(rule.parameter, text) and re.search(rule.context, self.context))
        return next(matches, None)

    @property
    def is_applicable(self) -> bool:
        """Whether one process is no true test of the API, and there is a value for each required parameter."""
        if any(parameter.default is None and parameter.name not in self.rules for parameter in self.parameters):
            return False
        if self.receiver and self.receiver.only_communicating:
            return self.is_member and bool(_COMMUNICATION.search(self.source))
        has_group = any(parameter.name in inputs.GROUP_PARAMETERS for parameter in self.parameters)
        return bool(self.receiver) or (not self.is_member and (has_group or self.is_point_to_point or self._has_ops))

    @property
    def _has_ops(self) -> bool:
        """Whether the API takes a list of point-to-point operations."""
        return "p2p_op_list" in self.rules

    def iter_basic_calls(self) -> Iterator[Call]:
        """Yield combinations of values for the required parameters."""
        names = [item.name for item in self.parameters if item.default is None]
        names += [name for name, rule in self.rules.items() if rule.is_required and name not in names]
        combinations = itertools.product(*(self.rules[name].values for name in names))
        for combination in itertools.islice(combinations, MAX_BASIC_CALL_COUNT):
            values = dict(zip(names, combination))
            if "only implemented for GLOO" in self.source:
                values["group"] = 'dist.new_group(backend="gloo")'
            yield Call("", values, self.receiver.setups[0] if self.receiver else "")

    def iter_variations(self, basic: Call) -> Iterator[Call]:
        """Yield the calls that differ from `basic` in one argument, the root, the receiver or the calling ranks."""
        for name, rule in self.rules.items():
            if rule.values == ("ROOT",):
                yield replace(basic, name=f"{name}_0", root=0, scenario="parameter", subject=name)
                if not self.is_replaced and f"group_{name}" in self.context:
                    renamed = {name: f"group_{name}"}
                    yield replace(basic, name=renamed[name], renamed=renamed, scenario="parameter", subject=name)
            elif name in inputs.GROUP_PARAMETERS[:3]:
                if not (self.is_replaced or self.is_point_to_point or "bucket" in self.rules):
                    subgroup_call = self._replace_value(basic, name, inputs.SUBGROUP)
                    yield replace(subgroup_call, name="subgroup_member", caller_rank=1)
                    yield replace(subgroup_call, name="rank_outside_group", caller_rank=0, scenario="non_member")
            elif not rule.is_data:
                values = (value for value in rule.values if value != basic.values.get(name))
                yield from (self._replace_value(basic, name, value) for value in values)
        if self.receiver and self.is_member:
            for setup in self.receiver.setups[1:]:
                yield replace(basic, name=f"other_{self.receiver.name}", receiver_setup=setup, scenario="other")

    def iter_invalid_calls(self, basic: Call) -> Iterator[Call]:
        """Yield the calls that differ from `basic` in one invalid argument."""
        for name, rule in () if self.is_replaced else self.rules.items():
            for value in rule.invalid_values:
                call = replace(self._replace_value(basic, name, value), name=f"invalid_{name}", scenario="raises")
                yield replace(call, caller_rank=1 - call.root) if self.is_point_to_point else call

    def _replace_value(self, call: Call, name: str, value: str) -> Call:
        """Return `call` with `value` for the parameter `name`, and named after both or after its new keywords."""
        expression = "" if self.rules[name].other_values else value.split("\n")[-1]
        words = re.findall(r"[a-z0-9]+", re.sub(r"\b\w+\.(?=\D)|\w+=", "", expression).lower())
        label = "key" if name == "arg0" else "value" if name.startswith("arg") else name.strip("_").lower()
        test_name = "_".join([label, *(word for word in words[:3] if word != "true")])
        new_keywords = [word for word in re.findall(r"(\w+)=", expression) if word not in call.values.get(name, value)]
        test_name = "_and_".join(new_keywords) or test_name
        values = {**call.values, **dict(self.rules[name].other_values), name: value}
        return replace(call, name=test_name, values=values, scenario="parameter", subject=name)

    def build_snippet(self, call: Call) -> Snippet:
        """Return the source of `call`."""
        receiver = self.receiver if self.is_member or self.server else None
        lines = call.receiver_setup.split("\n")[: None if self.is_member else -1] if receiver else []
        arguments = self._format_arguments(call, lines)
        callee = f"{receiver.name}.{self.api.short_name}" if receiver and self.is_member else self.api.expression
        expression = f"{callee}({arguments})" if self.api.is_callable else callee
        views = [match[1] for line in lines if (match := re.match(r"(\w+) = (?!dist\.|CLASS)", line))]
        views = list(receiver.views if self.is_member else ()) if receiver else views
        follow_up = next((code for pattern, code in inputs.FOLLOW_UPS.items() if re.search(pattern, self.context)), "")
        follow_up = receiver.trigger if receiver and self.is_member and self.api.is_callable else follow_up
        caller_rank, peer_expression = call.caller_rank, ""
        if "bucket" in self.rules:
            expression = f"reduce_gradient(rank, lambda state, bucket: {expression})"
        elif "barrier" in self.api.short_name and caller_rank is None:
            lines, views = [*lines, _DELAYED_FILE], ['os.path.exists("arrived")']
        elif "threading.Timer(" in "".join(lines):  # `get` would itself wait for the key
            views, follow_up = ['store.check(["other"])'], ""
        elif self.is_point_to_point and call.scenario != "raises":
            caller_rank, peer_expression = 1 - call.root, self._format_peer_call(call)
        is_rooted = "dst" in call.values and not self.is_point_to_point and caller_rank is None
        class_name = self.api.parent_name if self.api.owner_class else self.api.expression
        sources = [
            expand_abbreviations(source.replace("ROOT", str(call.root)).replace("CLASS", class_name))
            for source in ("\n".join(lines), expression, peer_expression, follow_up)
        ]
        views += re.findall(r"(?m)^(\w+) = ", follow_up)
        return Snippet(*sources[:4], tuple(views), caller_rank, call.root if is_rooted else None)  # type: ignore[call-arg, arg-type]

    def _format_arguments(self, call: Call, lines: list[str]) -> str:
        """Return the argument list of `call`, and append the statements that it needs to `lines`."""
        arguments, is_positional = [], True
        for parameter in self.parameters:
            is_positional &= parameter.name in call.values and parameter.name not in call.renamed
            if parameter.name not in call.values:
                continue
            *statements, value = call.values[parameter.name].split("\n")
            lines += [line for line in statements if line.partition(" = ")[0] not in _list_variables(lines)]
            rule = self.rules[parameter.name]
            if (rule.is_data and value not in rule.invalid_values) or "new_group" in value:
                variable = {"self": "tensor", "input": "input_tensor", "object": "obj"}.get(
                    parameter.name, parameter.name
                )
                lines.append(f"{variable} = {value}")
                value = variable
            is_positional &= not parameter.is_keyword_only and (parameter.default is None or rule.is_data)
            is_positional &= rule.values != ("ROOT",)
            arguments.append(value if is_positional else f"{call.renamed.get(parameter.name, parameter.name)}={value}")
        return ", ".join(arguments)

    def _format_peer_call(self, call: Call) -> str:
        """Return the blocking receive that matches the API's send, or the reverse, for the rank `call.root`."""
        name = self.api.short_name.removeprefix("i")
        name, keyword = (
            (name.replace("send", "recv"), "src") if "send" in name else (name.replace("recv", "send"), "dst")
        )
        return f"dist.{name}({self.parameters[0].name}, {keyword}={1 - call.root})"


def _list_variables(lines: list[str]) -> list[str]:
    """Return the targets of the assignments among `lines`."""
    return [line.partition(" = ")[0] for line in lines]
