"""The table that describes the tests of a script: one sentence per test."""

import re
from collections.abc import Mapping

from npubook.model.names import ApiName
from npubook.model.plan import GeneratedScript, ScriptCase
from npubook.model.source import SourceAnalysis
from npubook.report.descriptions.sentences import join_steps
from npubook.report.descriptions.statements import ParsedTest, parse_test_methods
from npubook.report.descriptions.steps import StepDescriber, TableContext
from npubook.report.descriptions.wording import Wording
from npubook.report.markdown import escape_text, format_code

_CONDITION_PATTERN = re.compile(r"(?:if|in which) `(.+)` is (true|false)\.$")
"""The end of a generated docstring that names the branch which the test takes."""


def describe_cases(
    script: GeneratedScript, api: str, source: SourceAnalysis | None, wording: Wording, topics: Mapping[str, str]
) -> dict[str, str]:
    """Return a Markdown sentence for each case of `script`, a test file of `api`: its author's, or else from its code.

    `topics` has the title of each scenario that the code alone does not make evident.
    """
    tests = parse_test_methods(script.code)
    generated_tests = parse_test_methods(script.original.code) if script.original else {}
    descriptions = {case.name: _get_author_docstring(case, tests, generated_tests) for case in script.cases}
    context = TableContext(ApiName(api).called_name, list_positional_names(source) if source else (), wording)
    cases = [case for case in script.cases if case.name in tests and not descriptions[case.name]]
    all_steps = [StepDescriber(tests[case.name], context).describe_test() for case in cases]
    known_checks: set[str] = set()
    for index, (case, steps) in enumerate(zip(cases, all_steps, strict=True)):
        shared_steps = [step for step in steps if step.kind == "setup" and all(step in other for other in all_steps)]
        own_steps = [step for step in steps if step not in shared_steps] if index else steps
        text = join_steps(own_steps, wording, known_checks)
        known_checks.update(step.text for step in steps)
        if text and (topic := _describe_topic(case, tests[case.name], wording, topics)):
            text = wording.format_phrase("titled", topic=topic, body=text)
        descriptions[case.name] = wording.format_phrase("sentence", body=text[0].upper() + text[1:]) if text else ""
    return descriptions


def list_positional_names(source: SourceAnalysis) -> list[str]:
    """Return the parameters that a call of the API of `source` can pass by position; empty if it has overloads."""
    parameters = () if source.overloads else source.parameters
    return [parameter.name for parameter in parameters if parameter.kind in ("positional", "either")]


def _get_author_docstring(case: ScriptCase, tests: dict[str, ParsedTest], generated: dict[str, ParsedTest]) -> str:
    """Return the first paragraph of the docstring of `case` as Markdown; empty unless the author wrote it."""
    docstring = tests[case.name].docstring if case.name in tests else ""
    is_generated = case.origin != "author" or (case.name in generated and generated[case.name].docstring == docstring)
    return "" if is_generated else escape_text(docstring.partition("\n\n")[0])


def _describe_topic(case: ScriptCase, test: ParsedTest, wording: Wording, topics: Mapping[str, str]) -> str:
    """Return the condition of the branch that the generated `case` takes, or else its title in `topics`, or ""."""
    if case.origin == "operator":
        return ""
    if case.origin != "author" and (match := _CONDITION_PATTERN.search(" ".join(test.docstring.split()))):
        return wording.format_phrase(f"branch_{match[2]}", condition=format_code(match[1]))
    return topics.get(case.scenario, "")
