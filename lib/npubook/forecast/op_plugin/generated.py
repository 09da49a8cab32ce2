"""The C++ functions that op-plugin's build generates from `gen_opapi` and `structured_delegate` entries."""

from collections.abc import Mapping
from typing import Any

from npubook.forecast.cpp.syntax import MalformedSourceError
from npubook.forecast.op_plugin.definitions import Definition
from npubook.forecast.op_plugin.registry import REGISTRY_PATH, Registration

_OPTIONS = ("new_params", "unsupported_dtypes")
"""The mappings in `gen_opapi` that describe no result."""


def _declare_result(name: str, dtype: str, size: str, registration: Registration) -> str:
    """Return the declaration of the result `name`. `dtype` and `size` are each an expression or a tensor's name."""
    tensors = {parameter.name for parameter in registration.parameters if parameter.type_name.startswith("Tensor")}
    dtype = f"{dtype}.scalar_type()" if dtype.partition("[")[0] in tensors and "." not in dtype else dtype
    size = f"{size}.sizes()" if size in tensors else size
    return f"at::Tensor {name} = apply_tensor_without_format({size}, c10::dtype({dtype}));"


def _generate_body(registration: Registration, specification: Mapping[str, Any]) -> str:
    """Return the statements that the `gen_opapi` mapping `specification` describes for `registration`."""
    names = [parameter.name for parameter in registration.parameters]
    function, *arguments = (word.strip() for word in specification["exec"].split(","))
    results = {name: value for name, value in specification.items() if isinstance(value, dict) and name not in _OPTIONS}
    outputs = [parameter.name for parameter in registration.parameters if parameter.is_output]
    is_functional = not outputs and not any("!" in parameter.type_name for parameter in registration.parameters)
    statements = []
    if guard := specification.get("unsupported_dtypes"):
        tests = (f"{guard['tensor']}.scalar_type() != at::ScalarType::{dtype}" for dtype in guard["dtypes"])
        statements.append(f'TORCH_CHECK({" && ".join(tests)}, "{guard["message"]}");')
    if tensor := specification.get("integral_identity_tensor"):
        statements.append(f"if (at::isIntegralType({tensor}.scalar_type(), false)) return {tensor};")
    statements += (f"auto {name} = {value};" for name, value in specification.get("new_params", {}).items())
    for name in specification.get("cpu_scalar_h2d", ()):
        statements.append(f'if (IsCPUScalar({name})) {name} = {name}.to("npu");')
    if is_functional:
        outputs = list(results)
        for name, value in results.items():
            statements.append(_declare_result(name, value.get("dtype", name), value.get("size", name), registration))
    arguments = arguments or names + outputs * is_functional
    result = f"std::tie({', '.join(outputs)})" if len(outputs) > 1 else (outputs or names)[0]
    for variant in specification.get("cpu_scalar_op", ()):
        scalar_arguments = ", ".join(f"{name}.item()" if name == variant["param"] else name for name in arguments)
        call = f"EXEC_NPU_CMD({variant['exec']}, {scalar_arguments});"
        statements.append(f"if (IsCPUScalar({variant['param']})) {{ {call} return {result}; }}")
    return " ".join([*statements, f"EXEC_NPU_CMD({', '.join([function, *arguments])}); return {result};"])


def _generate_delegation(registration: Registration, delegate: Registration) -> str:
    """Return the statement by which the functional or in-place `registration` calls its `out` overload `delegate`."""
    names = [parameter.name for parameter in registration.parameters]
    output = names[0] if "!" in registration.parameters[0].type_name else "unknown_output"
    arguments = names + [output] * (len(delegate.parameters) - len(names))
    return f"return op_api::{delegate.function_name}({', '.join(arguments)});"


def generate_definition(registration: Registration, registrations: Mapping[str, Registration]) -> Definition | None:
    """Return the function that is generated for `registration`; None if there is none.

    `registrations` holds all entries by overload. Raises `MalformedSourceError` if the entry is incomplete.
    """
    specification = registration.fields.get("gen_opapi")
    if not specification and "structured_delegate" not in registration.fields:
        return None
    cited = registration
    try:
        parent_name = (specification or {}).get("structured_inherit") or registration.fields.get("structured_delegate")
        parent = registrations[parent_name] if parent_name else None
        if parent and (not specification or registration.operator.endswith("_")):
            body = _generate_delegation(registration, parent)
        else:
            cited = parent or registration
            body = _generate_body(registration, cited.fields["gen_opapi"])
    except (LookupError, AttributeError, TypeError) as error:
        raise MalformedSourceError(f"line {registration.line}: `gen_opapi` is incomplete ({error})") from error
    line = cited.line + cited.text.count("\n", 0, max(0, cited.text.rfind("exec:")))
    parameters = ", ".join(f"{parameter.type_name} {parameter.name}" for parameter in registration.parameters)
    name, overload = registration.function_name, registration.overload
    return Definition(name, "op_api", REGISTRY_PATH, line, parameters, f"{{{body}}}", False, overload)
