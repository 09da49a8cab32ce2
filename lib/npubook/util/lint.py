"""Linting of the code added to a file, with ruff's E and F rules except line length, and formatting of test files."""

import functools
import json
import subprocess
from collections import Counter
from typing import Any

import ruff

from npubook.errors import NpubookError

MAX_FIX_COUNT = 100
_RUFF_OPTIONS = ("--isolated", "--no-cache", "--line-length=120", "--target-version=py313", "--stdin-filename=test.py")
_CHECK_COMMAND = ("check", "--exit-zero")
_SIDE_EFFECT_IMPORTS = ("transfer_to_npu", "torch_npu.testing", "torch_npu._inductor")

Violation = dict[str, Any]
"""One entry of ruff's JSON output."""


def _run_ruff(code: str, *arguments: str) -> str:
    """Run ruff with the command and options `arguments` on `code`, and return its stdout.

    Raises `NpubookError` if ruff itself fails.
    """
    command = [ruff.find_ruff_bin(), *arguments, "--quiet", *_RUFF_OPTIONS, "-"]
    result = subprocess.run(command, input=code.encode(), capture_output=True, check=False)
    if result.returncode:
        raise NpubookError(f"ruff failed: {result.stderr.decode(errors='replace').strip()[:300]}")
    return result.stdout.decode()


@functools.lru_cache(maxsize=32)
def _list_violations(code: str) -> list[Violation]:
    """Return ruff's E and F violations in `code`, except E501. The list is cached and must not be modified."""
    return (
        json.loads(_run_ruff(code, *_CHECK_COMMAND, "--select=E,F", "--ignore=E501", "--output-format=json"))
        if code
        else []
    )


def _list_new_violations(code: str, base_code: str) -> list[Violation]:
    """Return the violations that `code` has and `base_code` does not.

    They are matched by rule and message (for E402, line text), so that a moved line does not count as new.
    """

    def get_identity(violation: Violation, lines: list[str]) -> tuple[str, str]:
        """Return the rule code with the line text for E402, or else with the message up to any line reference."""
        line = lines[min(violation["location"]["row"], len(lines)) - 1].strip()
        return violation["code"], line if violation["code"] == "E402" else violation["message"].partition(" line ")[0]

    base_lines, lines = base_code.split("\n"), code.split("\n")
    base_counts = Counter(get_identity(violation, base_lines) for violation in _list_violations(base_code))
    unchanged_lines = set(base_lines)
    new_violations = []
    violations = _list_violations(code)
    for violation in sorted(violations, key=lambda item: lines[item["location"]["row"] - 1] not in unchanged_lines):
        base_counts[identity := get_identity(violation, lines)] -= 1
        if base_counts[identity] < 0:
            new_violations.append(violation)
    return new_violations


def find_new_violations(code: str, base_code: str = "") -> list[str]:
    """Return the rule, line and message of each violation that `code` has and `base_code` does not."""
    violations = _list_new_violations(code, base_code)
    return [f"{item['code']} line {item['location']['row']}: {item['message']}" for item in violations]


def fix_new_violations(code: str, base_code: str = "") -> str:
    """Return `code` with ruff's safe fixes for the violations that `base_code` does not have.

    An import that has to follow code, or that is needed for its side effect, gets a `noqa` comment. An unused variable
    gets a leading underscore.
    """
    for _ in range(MAX_FIX_COUNT):
        fixes = (_fix_violation(code, violation) for violation in _list_new_violations(code, base_code))
        fixed_code = next((text for text in fixes if text != code), None)
        if fixed_code is None:
            break
        code = fixed_code
    return code


def _fix_violation(code: str, violation: Violation) -> str:
    """Return `code` with `violation` fixed or suppressed, or unchanged if there is no safe fix.

    E402, and F401 for one of `_SIDE_EFFECT_IMPORTS`, get a `noqa` comment. An unused variable (F841) gets a leading
    underscore if it has none. Any other violation gets ruff's safe fix.
    """
    lines, rule, fix = code.split("\n"), violation["code"], violation["fix"]
    if rule == "E402" or (rule == "F401" and any(name in violation["message"] for name in _SIDE_EFFECT_IMPORTS)):
        index = violation["noqa_row"] - 1
        line = lines[index].removesuffix("\r")
        suppression = f", {rule}" if "# noqa: " in line else f"  # noqa: {rule}"
        lines[index] = lines[index].replace(line, line + suppression)
    elif rule == "F841" and not violation["message"].count("`_"):  # the binding may keep an object alive, so it stays
        index, column = violation["location"]["row"] - 1, violation["location"]["column"] - 1
        lines[index] = f"{lines[index][:column]}_{lines[index][column:]}"
    elif fix and fix["applicability"] == "safe":
        for edit in reversed(fix["edits"]):
            start, end = edit["location"], edit["end_location"]
            prefix, suffix = lines[start["row"] - 1][: start["column"] - 1], lines[end["row"] - 1][end["column"] - 1 :]
            lines[start["row"] - 1 : end["row"]] = [prefix + edit["content"] + suffix]
    return "\n".join(lines)


def format_code(code: str) -> str:
    """Return `code` as `ruff format` writes it, with the 120 columns that torch_npu's flake8 settings allow."""
    return _run_ruff(code, "format")
