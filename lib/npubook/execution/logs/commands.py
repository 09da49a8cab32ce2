"""Recognizes shell prompts and test commands in a pasted log."""

import re
from dataclasses import dataclass

_PROMPT = re.compile(
    r" *+(?:\(++[^()]{0,100}+\)[ )]*+){0,3}"
    r"(?:\[[^\s@\]]{1,64}@[^\]]{1,300}\] ?[#$]|[\w.<>-]{1,64}@[\w.<>-]{1,100}+[^#$%]{0,300}+[#$%]|PS [^>]{1,300}>"
    r"|[A-Z]:\\[^>]{0,300}>|(?:[\w.~/:-]{0,100}+ ?\$|[a-z\d~/][\w.~/:-]{2,100}+ ?#|[%➜❯])(?= |$))"
)
_RUNNER = re.compile(r"(?<![\w.-])(python[\d.]{0,8}|pytest|py\.test|torchrun)(?:\.exe)? ((?:[^;&]|(?<=>)&|&(?=>))*+)")
_OTHER_TOOL = re.compile(r"-m (?!pytest|unittest|torch\.distributed|coverage)|--(?:help|version)\b|(?:^| )-[ch](?: |$)")
_UTILITY = re.compile(r"\b(?:python[\d.]{0,8} -[cm]|pip3?|conda|git|npu-smi) ")
_SELECTED_TEST = re.compile(r"\b([A-Z]\w*+)(?:\.|::)(test\w*)")
_PYTHON_FILE = re.compile(r"(?<![\w.-])[\w.-]+\.py(?!\w)")
_TEST_FILE = re.compile(r"(?i)(?:^|_)test")
_HIDES_WARNINGS = re.compile(
    r"(?:-W|--pythonwarnings)[ =]?[\"']?i(?:gnore)?(?:::(?:User)?Warning)?(?![\w:])|--disable-(?:pytest-)?warnings"
    r"|-p ?no:warnings|[2&]>>? ?(?:/dev/null|nul\b|\$null|&-)|> ?/dev/null 2>&1"
    r"|(?:2>&1 ?\||\|&)(?: ?tee [^|]{1,200}\|)? ?(?:e?grep|tail|head|sed|awk)\b"
)


@dataclass(frozen=True)
class ShellCommand:
    """The properties of one command line in a log. `has_prompt` is true if a shell prompt precedes it."""

    has_prompt: bool
    files: tuple[str, ...] = ()
    """The base names of the Python files that it runs."""
    runs_tests: bool = False
    """It starts a test runner, or a file that is named like a test."""
    hides_warnings: bool = False
    """It suppresses warnings, or discards or filters stderr."""
    is_utility: bool = False
    """It runs a tool such as pip or git, whose errors are unrelated to the tests."""
    selected_tests: tuple[tuple[str, str], ...] = ()
    """The class and the method of each test that it selects by name."""


def parse_command(line: str) -> ShellCommand | None:
    """Parse `line` as a shell command: its prompt, Python files, selected tests and warning suppression.

    Without a prompt, returns None unless `line` has a Python invocation that names a file, runs tests or hides
    warnings, and is not a warning, an error or pytest's `platform` line.
    """
    prompt = _PROMPT.match(line)
    files: list[str] = []
    runs_tests = hides_warnings = False
    if prompt or not re.search(r"Warning: |Error: |^platform ", line):
        for runner, arguments in _RUNNER.findall(line, prompt.end() if prompt else 0):
            arguments = arguments.partition(" #")[0]
            is_pytest = not runner.startswith(("python", "torchrun"))
            if not is_pytest and _OTHER_TOOL.search(arguments.partition("-m pytest")[0].partition(".py")[0]):
                continue
            file_names = _find_files(arguments)
            files += file_names
            is_runner = (is_pytest and bool(prompt)) or bool(re.search(r"-m (?:pytest|unittest)", arguments))
            if not re.search("--help|--version", arguments):
                runs_tests |= is_runner or any(map(is_test_file, file_names))
            hides_warnings |= bool(_HIDES_WARNINGS.search(arguments))
    if not (prompt or files or runs_tests or hides_warnings):
        return None
    is_utility = not (files or runs_tests) and bool(_UTILITY.search(line))
    selected_tests = tuple(_SELECTED_TEST.findall(line))
    return ShellCommand(bool(prompt), tuple(files), runs_tests, hides_warnings, is_utility, selected_tests)


def is_test_file(name: str) -> bool:
    """Return whether the base name `name` starts with `test` or contains `_test`, ignoring case."""
    return bool(_TEST_FILE.search(name))


def _find_files(arguments: str) -> list[str]:
    """Return the base names of the `.py` files in the command-line `arguments`.

    If there are none, derive them from the test modules that follow `-m unittest`.
    """
    if files := _PYTHON_FILE.findall(arguments):
        return files
    targets = re.sub(r"-[kps] \S+", "", arguments.partition("-m unittest")[2]).split()
    modules = (re.split(r"\.(?=[A-Z])", target)[0].rpartition(".")[2] for target in targets)
    return [f"{module}.py" for module in modules if module.isidentifier() and is_test_file(module)]
