"""Chapter 1: the definition of the API and whether it is hardware-related."""

import re
from typing import Literal

from npubook.model.base import Basis, DefinitionLocation, FrozenModel, LineRange, SourceLine, TreeOrigin
from npubook.model.explanation import Explanation
from npubook.model.npu import NpuAnalysis

DefinitionKind = Literal["function", "method", "property", "class", "attribute", "module"]
HardwareFindingKind = Literal[
    "device_check",
    "device_path",
    "tensor_op",
    "host_call",
    "native_call",
    "incidental_call",
    "unresolved",
    "callback",
    "opaque",
]
"""See `HardwareFinding.kind`."""
RelevanceBasis = Literal[
    "standard_library", "data", "value", "chain", "operator", "holds_data", "declared", "device_module", "observed"
]
"""See `SourceAnalysis.ground`."""
PROOF_KINDS = ("device_check", "device_path", "tensor_op")
"""The kinds of finding that make an API hardware-related."""
_METADATA_TYPE = re.compile(r"(torch\.)?(int|bool|str|Size|dtype|device|layout|tuple\[int, \.\.\.\])")


class HardwareFinding(FrozenModel):
    """A line in the API's call chain that affects its hardware relevance."""

    kind: HardwareFindingKind
    """What the line does.

    - `device_check`: it branches on a device.
    - `device_path`: it uses device-specific code.
    - `tensor_op`: it creates or operates on a tensor or storage.
    - `host_call`: it calls native code that is declared to take and return only host values.
    - `native_call`: it calls other native code.
    - `incidental_call`: it captures a traceback, tests for a `__torch_function__` override, queries the CPU to decide
      on a warning, is a `host_call` more than two calls deep, or declares a native base class. This does not affect
      the verdict.
    - `unresolved`: static analysis could not resolve what it uses.
    - `callback`: it calls a callable that the caller supplied, whose work is not the API's.
    - `opaque`: it uses a value of unknown type that is taken to be a host object, by the code around it or because no
      method of torch that it can call involves a device.
    """
    function: str
    """The name of the function that contains the line."""
    file: str
    """The path of the source file."""
    line: int
    """The 1-based line number."""
    code: str
    """The text of the line."""
    native_name: str = ""
    """The native function or member that the line uses; empty if it is not known."""

    @property
    def location(self) -> SourceLine:
        """The file, line number and code."""
        return SourceLine(file=self.file, line=self.line, code=self.code)


class HardwareDoubt(FrozenModel):
    """Why hardware relevance is undecided, and the answer that the evidence favours."""

    reason: Literal["unresolved", "native_call", "abstract", "device_name", "opaque_base", "no_source"]
    """What leaves it undecided.

    - `unresolved`: static analysis could not resolve what the line at `location` uses.
    - `native_call`: the API is, or calls, native code whose declaration does not show whether it uses a device.
    - `abstract`: the API has no implementation of its own.
    - `device_name`: its name refers to a device, but its code uses none.
    - `opaque_base`: it has a base class outside torch whose source is not analyzed.
    - `no_source`: no Python source of it was found.
    """
    location: SourceLine | None = None
    """The file, line and code of the call that raises the doubt, or else of the definition; null without source."""
    recommended: bool
    """The value of `hardware_related` that the evidence favours."""


class TrialSummary(FrozenModel):
    """The extent of the trial calls of an API."""

    device: str
    """Where the calls had their tensors: `cpu` or `rehearsal`."""
    call_count: int
    """The number of calls that were traced."""
    device_calls: tuple[str, ...] = ()
    """The functions of device modules, such as `torch.cuda` or `torch.accelerator`, that the calls reached."""
    decompositions: tuple[tuple[str, str], ...] = ()
    """Each aten operator that was reached at any depth, paired with each operator that it called directly."""
    executed_count: int = 0
    """For an API that reading left undecided, the number of its unresolved lines that the calls executed."""
    unexecuted: tuple[SourceLine, ...] = ()
    """For an API that reading left undecided, the unresolved lines that no call executed."""


class SourceParameter(FrozenModel):
    """A parameter in the API's signature."""

    name: str
    """The parameter name, without asterisks."""
    kind: Literal["positional", "either", "keyword", "rest", "options"]
    """How the argument is passed.

    - `positional`: only by position.
    - `either`: by position or by keyword.
    - `keyword`: only by keyword.
    - `rest`: as `*args`.
    - `options`: as `**kwargs`.
    """
    annotation: str | None = None
    """The source text of the type annotation, if any."""
    default: str | None = None
    """The source text of the default value, if any."""


class NativeOperator(FrozenModel):
    """An entry of `native_functions.yaml`."""

    schema_text: str
    """The operator schema."""
    file: str
    """The path of `native_functions.yaml`."""
    line: int
    """The line number of the entry."""
    dispatch: tuple[str, ...] = ()
    """The dispatch keys that have a kernel. An entry that names none has `CompositeImplicitAutograd`."""
    delegate: str | None = None
    """The structured overload whose kernels the entry uses."""


class SourceAnalysis(FrozenModel):
    """The definition of the API in one version, and its hardware relevance."""

    status: Literal["active", "deprecated", "absent"]
    """`active`: the API exists. `deprecated`: it exists and is deprecated. `absent`: it was not found."""
    basis: Basis
    """`observed` if the version's interpreter confirmed `status`, otherwise `inferred`."""
    origin: TreeOrigin
    """The source tree that was read."""
    public: bool
    """Whether no component of the name starts with an underscore, dunder names excepted."""
    kind: DefinitionKind | None = None
    """The kind of definition; null for an absent API."""
    canonical: str | None = None
    """The dotted name of the definition itself, without re-exports."""
    aliases: tuple[str, ...] = ()
    """Other names of the same definition."""
    alias_of: str | None = None
    """The API of which this one is an alias according to its docstring."""
    exports: tuple[SourceLine, ...] = ()
    """The imports that lead from the requested name to the definition."""
    bases: tuple[DefinitionLocation, ...] = ()
    """For an inherited member, the classes between the requested class and the defining class."""
    link: str | None = None
    """The URL of the definition on GitHub, at a commit or else at the release's tag."""
    native: bool = False
    """Whether the API is implemented in native code."""
    bindings: tuple[SourceLine, ...] = ()
    """The C++ lines that bind the API, matched by name."""
    on_class: bool = False
    """Whether the API is a member that needs no instance: a static or class method, or a class constant."""
    file: str | None = None
    """The path of the file that contains the definition."""
    lines: LineRange | None = None
    """The `def` or `class` line and the last line of the definition."""
    code: str | None = None
    """The source of the definition."""
    defined_in: DefinitionLocation | None = None
    """For a member, the class that defines it."""
    inherited_by: DefinitionLocation | None = None
    """For an inherited member, the requested class."""
    inherited_from: str | None = None
    """The class outside torch that supplies the member, such as `builtins.dict`."""
    signature: str | None = None
    """The signature as text."""
    overloads: int = 0
    """The number of additional signatures that the stub declares."""
    parameters: tuple[SourceParameter, ...] = ()
    """The parameters of `signature`."""
    summary: str | None = None
    """The summary from the API's docstring."""
    explanation: Explanation | None = None
    """The purpose, parameters, result and errors; null for an absent API, in a survey, or in an earlier release."""
    deprecation: str | None = None
    """The deprecation message, if the API is deprecated."""
    raises: tuple[str, ...] = ()
    """The names of the exceptions that the API's own body raises."""
    branches: tuple[int, ...] = ()
    """The first line number of each conditional block at the top level of the body."""
    operators: tuple[NativeOperator, ...] = ()
    """The `native_functions.yaml` entries of a native API."""
    pure_python: bool | None = None
    """Whether the API runs no native code of torch other than an `incidental_call`; null if undecided."""
    hardware_related: bool | None = None
    """Whether the API involves a device or device data; null if undecided."""
    ground: RelevanceBasis | None = None
    """The evidence for `hardware_related`.

    - `standard_library`: the member is inherited from a built-in or standard-library class, or is generated by one.
    - `data`: the API is plain data or a type alias.
    - `value`: the API is an instance, and was classified by its class.
    - `chain`: the analysis of the call chain, or for an abstract method that of an override; see `findings`.
    - `operator`: the API is a tensor operator.
    - `holds_data`: the API is, or is a native member of, a class that holds device data, such as a tensor.
    - `declared`: the API's declaration, such as the types in its stub.
    - `device_module`: the API is in a device module, such as `torch.cuda`.
    - `observed`: trial calls reached an aten operator or a device module, or executed every unresolved line without
      doing so; see `observed_ops` and `trial`.
    """
    hardware_doubt: HardwareDoubt | None = None
    """Why `hardware_related` is null; null if it is decided, or in a record of an earlier release."""
    chain: tuple[str, ...] = ()
    """The names of the functions in the analyzed call chain."""
    chain_digests: tuple[str, ...] = ()
    """The hash of the code of each function in `chain`, for comparing versions."""
    chain_ops: tuple[str, ...] = ()
    """The aten operators that the call chain names."""
    findings: tuple[HardwareFinding, ...] = ()
    """The lines in the call chain that affect hardware relevance."""
    observed_ops: tuple[str, ...] | None = None
    """The aten operators that trial calls reached outside their own callbacks; null if no call was made."""
    observed_natives: tuple[str, ...] = ()
    """The native functions of torch, other than aten operators, that the trial calls reached."""
    trial: TrialSummary | None = None
    """The extent of the trial calls; null if no call was made, or in a record of an earlier release."""
    npu: NpuAnalysis | None = None
    """What torch_npu's source and history say about the API; null if no torch_npu source is available."""
    namesakes: tuple[DefinitionLocation, ...] = ()
    """Other definitions with the same last name component."""
    import_error: str | None = None
    """The error that importing the API's module raised, if any."""
    needs_package: str | None = None
    """The missing optional package that caused `import_error`."""
    absent_from: Literal["version", "build", "torch"] | None = None
    """Why the API is absent; null if it exists or its import failed.

    - `version`: this version does not have the name.
    - `build`: the source declares the name, but this build's interpreter does not have it.
    - `torch`: the name refers to something that torch only imports.
    """
    nested_at: SourceLine | None = None
    """For a name that its module lacks, a function of that name nested in a function or class of the module."""
    suggestions: tuple[str, ...] = ()
    """Similar names that exist, for an absent API."""

    @property
    def native_names(self) -> list[str]:
        """The native functions and members that the call chain uses, the closest first."""
        findings = (finding for finding in self.findings if finding.kind in ("host_call", "native_call"))
        return list(dict.fromkeys(finding.native_name for finding in findings if finding.native_name))

    @property
    def own_findings(self) -> list[HardwareFinding]:
        """The `findings` inside the API's own definition."""
        first_line, last_line = self.lines or (0, -1)
        return [item for item in self.findings if item.file == self.file and first_line <= item.line <= last_line]

    @property
    def has_own_callback(self) -> bool:
        """Whether the API's own definition calls something that its caller supplies."""
        return any(item.kind == "callback" for item in self.own_findings)

    @property
    def proof_findings(self) -> list[HardwareFinding]:
        """The `findings` that make the API hardware-related."""
        return [item for item in self.findings if item.kind in PROOF_KINDS]

    @property
    def is_abstract_method(self) -> bool:
        """Whether the API is a member that subclasses have to implement."""
        return self.kind in ("method", "property") and bool(self.explanation and self.explanation.form == "abstract")

    @property
    def is_non_compute(self) -> bool:
        """Whether the API is unrelated to hardware, or returns metadata or existing tensors without an operator."""
        result_type = self.explanation.result_type if self.explanation else None
        reads_metadata = self.ground == "holds_data" and self.observed_ops == ()
        if reads_metadata and _METADATA_TYPE.fullmatch(result_type or ""):
            return True
        only_returns_tensors = self.ground == "declared" and bool(self.chain) and not self.proof_findings
        is_accessor = only_returns_tensors and self.observed_ops == ()
        return self.hardware_related is False or is_accessor

    @property
    def lacks_stated_purpose(self) -> bool:
        """Whether no docstring says what the API does."""
        name = (self.canonical or "").rpartition(".")[2]
        return self.explanation is not None and not self.explanation.has_stated_purpose(name)

    @property
    def needs_description(self) -> bool:
        """Whether only a person can say what the API does."""
        return self.lacks_stated_purpose and not (self.explanation and self.explanation.has_derived_purpose)
