"""Chapter 1: what the API does, takes, returns and raises. Every observation in it was made on the CPU."""

import re
from typing import Literal, get_args

from npubook.model.base import FrozenModel, LineRange, SourceLine
from npubook.model.condition import Condition
from npubook.model.purpose import Action, Outline, Registration, Relation, Step, Switch

UseKind = Literal[
    "stored",
    "called",
    "iterated",
    "key",
    "selects",
    "enables",
    "tested",
    "passed",
    "read",
    "returned",
    "operand",
    "unused",
]
"""See `ParameterUse.kind`."""
ValueKind = Literal["receiver", "none", "predicate", "call", "function", "container", "variable", "expression"]
"""See `ReturnCase.kind`."""
EffectKind = Literal["assign", "modify", "delete", "call", "warn", "restore"]
"""See `Effect.kind`."""
ErrorOrigin = Literal["body", "callee", "docstring", "call"]
"""See `ExplainedError.origin`."""
_MAX_TELLING_CODE_LENGTH = 72
_MAX_SUPPORTING_STEP_COUNT = 4
_CONSTANT_ARGUMENT = r"(?:\w+=)?(?:'[^'\n]*'|-?[\d.]+|True|False|None|torch\.[\w.]+)(?:, )?"
_SAMPLE_CALL = re.compile(rf"(?m)^>>> (\w+\((?:{_CONSTANT_ARGUMENT})+\))\n(?!>>>)(.{{1,60}})$(?!\n[^>])")
_GENERIC_TYPE = re.compile(r"(typing\.)?(Union|Optional|Callable|Literal|Sequence|[Tt]uple|[Ll]ist|[Dd]ict|[Ss]et)\[")


class ParameterUse(FrozenModel):
    """One way in which the body uses a parameter."""

    kind: UseKind
    """What the body does with it.

    - `stored`: it assigns it to `targets`.
    - `called`: it calls it.
    - `iterated`: it loops over it.
    - `key`: it uses it as a key or index of `targets`.
    - `selects`: if it is true, a conditional expression has the values `targets`.
    - `enables`: if it is true, the statements `targets` run.
    - `tested`: it branches on the expressions `targets`.
    - `passed`: it passes it to the functions `targets`.
    - `read`: it accesses its members `targets`.
    - `returned`: it returns it.
    - `operand`: it uses it in the expressions `targets`.
    - `unused`: nothing.
    """
    targets: tuple[str, ...] = ()
    """The first expressions that `kind` refers to."""


class ExplainedParameter(FrozenModel):
    """The type, default, accepted values and meaning of a parameter."""

    name: str
    """The name, with the asterisks of a variadic parameter."""
    is_keyword_only: bool = False
    """Whether it can be passed only by keyword."""
    is_in_all_overloads: bool = True
    """Whether every declared signature has it."""
    type: str | None = None
    """The type, from the annotation or the docstring."""
    default: str | None = None
    """The source of the default value; `...` if the declaration does not show it; null if it is required."""
    description: str | None = None
    """What the docstring, or the comment on a field, says about it."""
    described_by: str | None = None
    """The function to which the body passes it unchanged, if `description` is from the docstring of that function."""
    documented_values: tuple[str, ...] = ()
    """The string values for which the docstring's prose describes the behaviour."""
    choices: tuple[str, ...] = ()
    """The constants with which the body compares it."""
    tested_types: tuple[str, ...] = ()
    """The classes for which the body tests it."""
    uses: tuple[ParameterUse, ...] = ()
    """The main ways in which the body uses it."""
    observed_types: tuple[str, ...] = ()
    """The classes of the arguments in calls that returned."""
    none_error: str | None = None
    """The class of the exception that a call with None in its place raised."""
    accepts_none: bool = False
    """Whether a call with None in its place returned, although its declaration does not provide for None."""


class ReturnCase(FrozenModel):
    """A `return` or `yield` of the body. Of several returns, the first whose condition holds applies."""

    condition: Condition = Condition()
    """When it is reached."""
    kind: ValueKind
    """What `code` is.

    - `receiver`: `self`.
    - `none`: None.
    - `predicate`: a test whose result is a truth value.
    - `call`: a call.
    - `function`: a function that the body defines.
    - `container`: a local variable that starts as the built-in container in `sources`.
    - `variable`: another local variable.
    - `expression`: anything else.
    """
    code: str
    """The source of the value, possibly abbreviated."""
    uses_locals: bool = False
    """Whether `code` names a local variable or function, and so does not explain itself."""
    sources: tuple[str, ...] = ()
    """For a local variable, the expressions other than None that are assigned to it, if they are few."""


class Effect(FrozenModel):
    """A statement of the body that acts outside its local variables."""

    condition: Condition = Condition()
    """When it runs."""
    kind: EffectKind
    """Whether it assigns `value` to `target`, changes or deletes `target`, calls it and drops the result, or warns.

    `restore`: a `finally` block or the code after a `yield` assigns to `target` the value that was saved from it.
    """
    target: str = ""
    """The source of the changed object, or of the call."""
    value: str = ""
    """The source of the assigned value."""
    is_on_exit: bool = False
    """Whether it follows the `yield` of a generator, as in the exit of a context manager."""


class ExplainedError(FrozenModel):
    """An exception that the API raises."""

    exception: str
    """The name of the exception class, or else the raised expression; empty if the docstring does not name it."""
    origin: ErrorOrigin
    """Where it is known from: the API's body, the body of `callee`, the docstring, or only the observed `call`."""
    condition: Condition = Condition()
    """For `body` and `callee`, when it is raised, in the names of that function."""
    message: str = ""
    """The start of the message; for `docstring`, the description."""
    callee: str = ""
    """The function that raises it, which the API calls or defines."""
    call: str = ""
    """The call that raised it, with a placeholder such as `<Node>` for an argument that is not a literal.

    It is empty if the error depends only on the state of the receiver.
    """
    subclass: str = ""
    """The subclass that replaces the API with a method that only raises the error."""
    file: str = ""
    """The path of the file with the `raise` or `assert` statement."""
    lines: LineRange | None = None
    """The lines of that statement."""
    is_internal: bool = False
    """Whether the source does not show that an argument can cause it.

    That is an assertion on a computed value, a check of a reassigned parameter, a type check after a use of the value,
    a check in an `__init__` that `__new__` precedes, or a callee's check of something other than an argument.
    """
    is_confirmed: bool = False
    """Whether a call raised it."""


class Explanation(FrozenModel):
    """The purpose, parameters, result and errors of an API."""

    form: Literal["native", "abstract", "empty", "generator", "context_manager", "plain", "data"]
    """The form of the implementation.

    - `native`: it has no Python source in torch.
    - `abstract`: it is declared abstract, or only raises `NotImplementedError`.
    - `empty`: the body does nothing.
    - `generator`: the body yields.
    - `context_manager`: the result, or an instance, is meant for a `with` statement.
    - `plain`: any other function or class.
    - `data`: it is a value or a module.
    """
    summary: str | None = None
    """The first paragraph of the docstring, or of the one of `documented_by`."""
    documented_by: str | None = None
    """The API whose docstring is quoted, if the API's own only refers to it or there is none."""
    is_in_place_variant: bool = False
    """Whether the API's own docstring only calls it the in-place version of `documented_by`."""
    is_wrapped: bool = False
    """Whether `documented_by` is a Python function that only forwards its parameters to this native one."""
    comment: str | None = None
    """Without a docstring, the comment or string directly above the definition, or at the start of its body."""
    relations: tuple[Relation, ...] = ()
    """Without a summary that says what the API does, the first related definitions that were found."""
    action: Action | None = None
    """Without such a summary, what the name of the function says, if its declaration or body confirms that."""
    registration: Registration | None = None
    """Without such a summary, the role in which torch registers the function."""
    steps: tuple[Step, ...] = ()
    """The whole body, if it is short and the function has no docstring of its own."""
    outlines: tuple[Outline, ...] = ()
    """What the API's namesakes do and, without such a summary, its methods, overrides or delegate."""
    scope_summary: str | None = None
    """Without a summary that says what the API does, that of the class or module that defines it."""
    receiver: SourceLine | None = None
    """For a member of a module-level object or of one of its attributes, the assignment that defines that object."""
    receiver_comment: str | None = None
    """The comment directly above that assignment."""
    value: str | None = None
    """For data, the source of the assigned value, possibly abbreviated."""
    bases: tuple[str, ...] = ()
    """For a class, its direct base classes."""
    record_kind: Literal["dataclass", "named_tuple", "enum"] | None = None
    """For a class that is defined by its fields, which kind it is."""
    methods: tuple[str, ...] = ()
    """For a class, the public methods that its body defines."""
    attributes: tuple[str, ...] = ()
    """For a class, its fields or members, or else the attributes that its constructor always assigns."""
    parameters: tuple[ExplainedParameter, ...] | None = None
    """The parameters of the function or constructor; null if no signature is known, or the API is not callable."""
    is_read_only: bool = False
    """Whether the API is known to be a property without a setter."""
    result_type: str | None = None
    """The type of the result, from the annotation or the documented signature."""
    result_description: str | None = None
    """What the docstring says about the result."""
    aliasing: Literal["view", "in_place"] | None = None
    """Whether the operator's schemas mark the result as a possible view of an input, or as the modified input."""
    returns: tuple[ReturnCase, ...] = ()
    """The returned values in source order; for a generator, the yielded ones."""
    effects: tuple[Effect, ...] = ()
    """The effects in source order."""
    modified: tuple[str, ...] = ()
    """The attributes, arguments and global variables that `effects` may change."""
    has_unlisted_effects: bool = False
    """Whether the body also acts through a local variable or in a `while` loop, which `effects` do not show."""
    callees: tuple[str, ...] = ()
    """The functions that the body calls outside a `try` block, other than built-in ones and loggers."""
    has_raise: bool | None = None
    """Whether the body has a `raise` or `assert` statement; null if there is no Python body to read."""
    errors: tuple[ExplainedError, ...] = ()
    """The known exceptions."""
    listing: str | None = None
    """The source without docstrings; in a long one, `...` replaces the less important statements."""
    returned_call_count: int = 0
    """The number of observed calls that returned."""
    observed_types: tuple[str, ...] = ()
    """The classes of their results."""
    observed_subclasses: tuple[str, ...] = ()
    """The classes of their receivers, if each is one of torch's subclasses of the API's class."""
    observed_identity: str | None = None
    """`self` or the parameter that each of them returned, if there is one."""
    observed_changes: tuple[str, ...] = ()
    """The attributes of `self` and the parameters that one of them changed."""
    observed_switches: tuple[Switch, ...] = ()
    """The global settings that they changed, of those that the test script reads."""
    example: str | None = None
    """An interactive session that uses the API, with the output that it printed."""
    documented_example: str | None = None
    """The program in the first example of the docstring."""
    is_example_documented: bool = False
    """Whether `example` is a run of `documented_example`."""

    @property
    def has_observations(self) -> bool:
        """Whether a call of the API was observed."""
        return bool(self.returned_call_count) or any(error.is_confirmed for error in self.errors)

    @property
    def contradicts_result_type(self) -> bool:
        """Whether `result_type` is one built-in container, and a call returned another."""
        containers = {"list", "tuple", "dict", "set"}
        declared = (self.result_type or "").partition("[")[0].lower()
        is_container = declared in containers and " | " not in (self.result_type or "")
        return is_container and bool(containers.intersection(self.observed_types) - {declared})

    @property
    def specific_result_type(self) -> str | None:
        """The `result_type`, or `bool` for a type guard; None if it says nothing or a call contradicts it."""
        if re.fullmatch(r"None|Any|object|_?[A-Z]|", self.result_type or "") or self.contradicts_result_type:
            return None
        return "bool" if re.match(r"Type(Guard|Is)\[", self.result_type or "") else self.result_type

    @property
    def has_telling_returns(self) -> bool:
        """Whether `returns` add to what the purpose, the documented result and its type say."""
        if self.form != "plain" or not self.returns or self.states_steps or self.result_description:
            return False
        if not (self.specific_result_type or self.observed_types):
            return True
        is_short = all(len(case.code) <= _MAX_TELLING_CODE_LENGTH for case in self.returns)
        is_branched = len(self.returns) > 1 and not (self.summary and self.specific_result_type)
        return (self.has_simple_returns and is_short) or is_branched

    @property
    def returns_none(self) -> bool:
        """Whether the annotation or a Python body shows that the result is None, and no call returned another value."""
        has_body = self.form in ("plain", "empty") and self.has_raise is not None
        is_declared = not self.returns and (self.result_type == "None" or has_body)
        return is_declared and set(self.observed_types) <= {"None"}

    @property
    def always_raises(self) -> bool:
        """Whether the body only calls a function that starts with a `raise` statement."""
        return any(item.kind == "delegate" for item in self.outlines)

    @property
    def repeats_result_description(self) -> bool:
        """Whether `summary` already has the words of `result_description`."""
        words, summary = (re.findall(r"\w+", (text or "").lower()) for text in (self.result_description, self.summary))
        return set(words) <= {*summary, "none"}

    @property
    def source_facts(self) -> tuple[object, ...]:
        """What the source alone shows, without locations, for comparing versions."""
        parameters = [
            item.copy_with(observed_types=(), none_error=None, accepts_none=False) for item in self.parameters or ()
        ]
        errors = [
            item.copy_with(file="", lines=None, is_confirmed=False, message="")
            for item in self.errors
            if item.origin != "call"
        ]
        return self.summary, self.listing, parameters, self.result_type, self.result_description, errors

    @property
    def main_errors(self) -> list[ExplainedError]:
        """The errors of the body, then a few of each other origin, without unconfirmed internal ones.

        An unconfirmed error of a callee needs a condition.
        """
        errors = [error for error in self.errors if error.is_confirmed or not error.is_internal]
        own, callee, documented, observed = (
            [error for error in errors if error.origin == origin] for origin in get_args(ErrorOrigin)
        )
        documented = [
            error for error in documented if all(error.exception not in ("", other.exception) for other in own)
        ]
        observed = [
            error
            for error in observed
            if error.call or error.subclass or all(error.exception != item.exception for item in documented)
        ]
        callee.sort(key=lambda error: not error.is_confirmed)
        distinct_callee: dict[tuple[str, Condition], ExplainedError] = {}
        for error in (error for error in callee if error.is_confirmed or error.condition.clauses):
            distinct_callee.setdefault((error.message, error.condition), error)
        return [*own, *documented[:4], *list(distinct_callee.values())[:3], *observed[:3]]

    @property
    def mentions_errors(self) -> bool:
        """Whether the summary or the description of a parameter says that it raises an error."""
        texts = (self.summary, *(parameter.description for parameter in self.parameters or ()))
        return any(re.search(r"(?i)\b(raise|throw)|result in an (error|exception)", text or "") for text in texts)

    @property
    def omitted_exceptions(self) -> list[str]:
        """The classes of the body's errors that `main_errors` omits."""
        errors = (error for error in self.errors if error.origin == "body" and not error.is_confirmed)
        return list(dict.fromkeys(error.exception for error in errors if error.is_internal))

    @property
    def is_brief(self) -> bool:
        """Whether `effects` are few and simple enough to be stated one by one, and are not incidental to a result."""
        conditions = [effect.condition for effect in self.effects]
        is_simple = all(len(condition.clauses) <= 2 and not condition.is_partial for condition in conditions)
        has_result = self.form != "context_manager" and any(case.kind != "receiver" for case in self.returns)
        is_incidental = has_result and (not self.modified or any(condition.clauses for condition in conditions))
        is_specific = any(effect.kind not in ("modify", "restore") for effect in self.effects)
        return len(conditions) <= 3 and is_specific and is_simple and not (is_incidental or self.has_unlisted_effects)

    @property
    def has_simple_returns(self) -> bool:
        """Whether there are one to three `returns`, none of which names a local variable."""
        return 0 < len(self.returns) <= 3 and not any(case.uses_locals for case in self.returns)

    @property
    def is_exception_class(self) -> bool:
        """Whether the API is a class whose first base is named like an exception."""
        return bool(self.bases) and self.bases[0].endswith(("Error", "Exception", "Warning"))

    @property
    def is_type_alias(self) -> bool:
        """Whether the API is a variable whose value is a subscripted generic type or a union."""
        has_alias_type = any(name.endswith(("GenericAlias", "UnionType")) for name in self.observed_types)
        return self.form == "data" and bool(self.value and (has_alias_type or _GENERIC_TYPE.match(self.value)))

    @property
    def states_steps(self) -> bool:
        """Whether the purpose gives `steps`: all that there are if nothing else states it, and otherwise a few.

        The decorator of a registered function may change its result.
        """
        is_redundant = len(self.steps) > _MAX_SUPPORTING_STEP_COUNT and (self.summary or self.comment or self.action)
        return bool(self.steps) and not (self.registration or self.always_raises or is_redundant)

    @property
    def sample_calls(self) -> list[tuple[str, str]]:
        """The first calls in `example` that have only constants as arguments, each with its one line of output."""
        return _SAMPLE_CALL.findall(self.example or "")[:2]

    @property
    def telling_relations(self) -> list[Relation]:
        """The documented `relations` whose docstring says something about the API itself.

        They are a data class's first producer and consumer, or else the first of its delegate, a caller that returns
        its result, a method and a base class.
        """
        documented = [item for item in self.relations if item.summary]
        if self.record_kind:
            producers = {item.name for item in self.relations if item.kind == "result"}
            consumers = [item for item in documented if item.kind == "parameter" and item.name not in producers]
            consumers = [item for item in consumers if f"`{item.subject}`" in (item.summary or "")]
            return [item for item in documented if item.kind == "result"][:1] + consumers[:1]
        return [item for item in documented if item.returns_result or not item.is_user][:1]

    def has_stated_purpose(self, name: str) -> bool:
        """Return whether the docstring says more about the API than its short `name` does."""
        return re.sub(r"[\W_]", "", self.summary or "").lower() not in ("", name.replace("_", "").lower())

    @property
    def has_derived_purpose(self) -> bool:
        """Whether a comment, a docstring of a related definition, a role or an observation shows what the API is for.

        A restatement of its code does not, nor does a list of fields, methods or users, or an unused type alias.
        """
        has_value = self.value and (self.relations or not self.is_type_alias)
        has_body = self.form == "empty" or self.always_raises or [step.code for step in self.steps] == ["self"]
        has_outline = any(item.summary for item in self.outlines if item.kind != "namesake")
        has_role = any(item.kind in ("raiser", "metaclass", "reducer") or item.comment for item in self.relations)
        is_declared = self.comment or self.action or self.registration or self.observed_switches
        return bool(is_declared or has_value or has_body or has_outline or has_role or self.telling_relations)
