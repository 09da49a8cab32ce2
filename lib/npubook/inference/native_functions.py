"""PyTorch's table of native operators, `native_functions.yaml`."""

import re
from collections import defaultdict
from dataclasses import dataclass

from npubook.workspace.trees import Tree

YAML_PATHS = ("aten/src/ATen/native/native_functions.yaml", "torchgen/packaged/ATen/native/native_functions.yaml")
FUNCTIONS_MODULE = "torch._C._VariableFunctions"
TENSOR_BASE_CLASS = "torch._C.TensorBase"
# A YAML parser takes seconds on this file, and all of its entries have the same flat structure.
_ENTRY_PATTERN = re.compile(r"^- func: ((\w+).*)\n((?:[ #].*\n|\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class OperatorSchema:
    """One entry of `native_functions.yaml`: the schema `text` and its location."""

    text: str
    file: str
    line: int
    entry_body: str
    """The YAML lines that follow the `func` line."""

    @property
    def return_type(self) -> str:
        """Return the part of the schema after the last ` -> `."""
        return self.text.rpartition(" -> ")[2]

    @property
    def overload_name(self) -> str:
        """The operator and overload, such as `add.Tensor`."""
        return self.text.partition("(")[0]

    @property
    def structured_delegate(self) -> str | None:
        """The overload whose structured kernel implements this one, or None."""
        match = re.search(r"^  structured_delegate: (\S+)", self.entry_body, re.MULTILINE)
        return match[1] if match else None

    @property
    def kernels(self) -> dict[str, str]:
        """The name of the kernel of each dispatch key that the entry lists."""
        block = re.search(r"^  dispatch:.*\n((?:(?:    | *#).*\n)*)", self.entry_body, re.MULTILINE)
        rows = re.findall(r"^    (\w[\w, ]*): *([\w:]*)", block[1], re.MULTILINE) if block else []
        return {key.strip(): kernel for keys, kernel in rows for key in keys.split(",")}

    @property
    def dispatch_keys(self) -> tuple[str, ...]:
        """The dispatch keys that have a kernel; `CompositeImplicitAutograd` if the entry has no kernel or delegate."""
        keys = list(self.kernels)
        if "\n  ufunc_inner_loop:" in "\n" + self.entry_body:  # these kernels are generated
            keys = ["CPU", "CUDA", *keys]
        return tuple(keys) if keys or self.structured_delegate else ("CompositeImplicitAutograd",)


def read_operator_schemas(tree: Tree) -> dict[str, list[OperatorSchema]]:
    """Return the schemas by Python binding, such as `torch._C.TensorBase.indices`; empty if `tree` has no table."""
    path = next(filter(tree.has_path, YAML_PATHS), None)
    if path is None:
        return {}
    text = tree.read_text(path) + "\n"
    schemas = defaultdict(list)
    line, offset = 1, 0
    for entry in _ENTRY_PATTERN.finditer(text):
        line += text.count("\n", offset, entry.start())
        offset = entry.start()
        variants = re.search(r"^  variants: (.*)", entry[3], re.MULTILINE)
        module = re.search(r"^  python_module: (\w+)", entry[3], re.MULTILINE)
        schema = OperatorSchema(entry[1].strip(), YAML_PATHS[0], line, entry[3])
        if not variants or "function" in variants[1]:
            schemas[f"torch._C._{module[1]}.{entry[2]}" if module else f"{FUNCTIONS_MODULE}.{entry[2]}"].append(schema)
        if variants and "method" in variants[1]:
            schemas[f"{TENSOR_BASE_CLASS}.{entry[2]}"].append(schema)
    return dict(schemas)
