"""Extracts what a pasted log states about its environment: torch release, SoC, device and environment variables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from npubook.execution.logs.lines import LogLine

_MESSAGE = re.compile(r"Warning\b|Error\b|\[ERROR\]|\[[WEI]\d{3,4} |^[WEI]\d{4} |^E  |skipped ['\"]|SKIPPED|XFAIL")
_SOURCE_CODE = re.compile(r">   | *(?:@\w|(?:def|if|elif|assert|return|raise|with|for) |self\.|\"\"\")|.*\)$(?<=\"\))")
_SOURCE_HEADER = re.compile(r'^ *File "|Warning: |\.py:\d+: in ')

_RELEASE = r"(?P<release>(?:2\.\d{1,2}|1\.(?:1[0-3]|[5-9]))(?:\.\d{1,2})?)(?!\.?\d)"
_PACKAGE_RELEASE = re.compile(
    r"(?<![A-Za-z\d/.\\])(?:(?P<preposition>since|before|after|than|from|until|requires|in) )?"
    r"(?:py)?torch(?:[ _-]?npu)?(?:[ _.-]{0,3}(?:version|ver|版本号?)_{0,2})?(?: is|为)?[ \t\"':=|(-]*+v?"
    rf"{_RELEASE}(?![\w.+-]*+[/)]\S)",
    re.IGNORECASE,
)
_HEADING = re.compile(
    r"(?:^[\W_]*+(?:\d\. )?(?:(?:version|branch|release|on|环境|测试|验证|版本|分支|在)[ :]*+){0,3}"
    r"| [/|] |、|, (?=v|master))"
    rf"(?:(?P<v>v)?{_RELEASE}|master)(?P<suffix>[\w.+-]*+)(?P<rest>.{{0,8}})",
    re.IGNORECASE | re.ASCII,
)
_PATH_RELEASE = re.compile(
    rf"(?:(?i:torch)(?:[_-]?(?:npu|official))?[_-]?v?|[/(](?:venv[_-]?)?v?(?=\d\.\d+\.\d)(?<![a-z]/1)){_RELEASE}[\w.+-]{{0,30}}+[/)]"
)
_OTHER_PRODUCT = re.compile(r"(?i)(?:cann|toolkit|driver|nnal|atb|ascend|numpy|python|mpi|ruby)[\w-]*$")

_SOC = re.compile(
    r"(?<![A-Za-z\d/_.@-])(?:(?i:Ascend|昇腾)[ _]?(?=\d)|(?=910B\d|910_9\d|910C|950PR|950DT|310P))"
    r"(?:910|950|310)(?:[A-Za-z_][A-Za-z\d_]{0,12})?(?![\w/-]*/)(?!\d)"
    r"|(?:^[\W_]*+|Atlas (?:800[TI] )?)A[235](?![A-Za-z\d_.-])"
)
_SOC_FAMILIES = {
    r"910B\d|A2$": {"A2"},
    r"910_9|910C|A3$": {"A3"},
    r"950|A5$": {"A5"},
    r"910B$": {"A2", "910"},
    r"910$": {"A2", "A3", "910"},
    r"910": {"910"},
    r"310": {"310"},
}

_DEVICE = re.compile(
    r"(?i)(?:^|[\s|,])(?:(?:(?:current|default|target|test|using)[ _])?(?:device(?:[ _]type)?|accelerator)"
    r"|\S{0,12}设备(?:类型)?|running on)(?: is |\s*[:=]\s*| |为)[\"']?(cpu|npu|none)(?![\w.])"
)
_NO_NPU = re.compile(
    r"(?i)npu[._ ](?:is[_ ])?available(?:\(\))?\s*[:=]?\s*False|npu[._ ](?:device_)?count(?:\(\))?\s*[:=]\s*0\b"
)


@dataclass(frozen=True)
class EnvironmentLabel:
    """A torch version, such as `v2.7.1` or `master`, or a SoC name that a log line mentions."""

    line_number: int
    value: str
    source: Literal["package", "heading", "path"] = "heading"
    """Where a release was found: in a package version such as `torch==2.7.1`, in a heading, or in a file path."""
    is_whole_line: bool = False
    """The line consists only of this label."""


@dataclass(frozen=True)
class EnvironmentAssignment:
    """A log line's assignment to an environment variable, or its removal of one."""

    line_number: int
    name: str
    value: str | None
    """None for `unset`."""
    is_inline: bool
    """It applies only to the command on its line."""


def _select_statements(lines: Sequence[LogLine]) -> list[LogLine]:
    """Return the `lines` that may describe the environment: all but warnings, errors and source code.

    Of a verbose unittest line, only the part after ` ... ` is kept, which excludes the test's description.
    """
    statements, previous = [], ""
    for line in lines:
        text = line.text
        is_source = _SOURCE_CODE.match(text) or (text.startswith(" ") and _SOURCE_HEADER.search(previous))
        if not (is_source or _MESSAGE.search(text)):
            statements.append(line._replace(text=text.rpartition(" ... ")[2] if "Ran " not in text else text))
        previous = text
    return statements


def find_releases(lines: Sequence[LogLine]) -> list[EnvironmentLabel]:
    """Return a label for each torch version in `lines`. Paths count only if no heading or package names one."""
    labels: list[EnvironmentLabel] = []
    previous = ""
    for number, text, _ in _select_statements(lines):
        if text.startswith("Version: ") and previous.startswith("Name: "):  # pip show
            text = f"{previous} {text}".replace("Version: ", "")
        labels += (EnvironmentLabel(number, f"v{release}", "package") for release in _find_package_releases(text))
        is_whole_line = bool(re.fullmatch(r"\W*+(?:v[\d.]++|master)\W*", text))
        labels += (EnvironmentLabel(number, name, "heading", is_whole_line) for name in _find_headings(text))
        previous = text
    return labels or [
        EnvironmentLabel(number, f"v{match['release']}", "path")
        for number, text, _ in lines
        for match in _PATH_RELEASE.finditer(text)
        if not _OTHER_PRODUCT.search(text[max(match.start() - 30, 0) : match.start()]) or match[0][0] not in "/("
    ]


def _find_package_releases(text: str) -> Iterator[str]:
    """Yield the release numbers that follow `torch` or `torch_npu` on the line `text`, such as `2.7.1`.

    Matches inside a path, and constraints such as `since torch 2.1`, are skipped.
    """
    for match in _PACKAGE_RELEASE.finditer(text):
        preposition, release = (match["preposition"] or "").lower(), match["release"]
        before, after = text[max(match.start() - 40, 0) : match.start()], text[match.end() : match.end() + 40]
        is_path = re.match(r"[\w.+-]*/", after) or re.search(r"(?:/|^\(+)[\w.-]*$", before)
        if not is_path and (not preposition or (preposition == "in" and release.count(".") == 2)):
            yield release


def _find_headings(text: str) -> Iterator[str]:
    """Yield the version names, such as `v2.7.1` or `master`, that the line `text` uses as a section heading."""
    for match in _HEADING.finditer(text):
        release, suffix, rest = match["release"], match["suffix"], match["rest"]
        if rest.startswith("/") or "/" in match[0][:2].strip(" /") or text.startswith(("/", "./", "../")):
            continue
        is_marked = match["v"] or rest.lstrip().startswith(("版本", "分支"))
        if release and (is_marked or (release.count(".") == 2 and not match[0].startswith((" /", " |")))):
            yield f"v{release}"
        elif not (release or suffix) and re.match(r"$|\W*$| *(?:[:(,|/]|分支|版本|branch|Ran )", rest):
            yield "master"


def find_socs(lines: Sequence[LogLine]) -> list[EnvironmentLabel]:
    """Return a label for each SoC in `lines`, in line order.

    A family such as `A2` counts only on a line without a SoC name.
    """
    labels: list[EnvironmentLabel] = []
    for number, text, _ in _select_statements(lines):
        names = [re.sub(r"^[\W_]+", "", name) for name in _SOC.findall(text)]
        soc_names = [name for name in names if not re.search(r"A[235]$", name)]
        labels += (EnvironmentLabel(number, name) for name in soc_names or names)
    # torch_npu's SupportedDevices decorator names the actual SoC in its skip reason.
    for number, text, _ in lines:
        labels += (EnvironmentLabel(number, name) for name in re.findall(r"current device is (Ascend\w+)", text))
    return sorted(labels, key=lambda label: label.line_number)


def get_soc_families(name: str) -> set[str]:
    """Return the hardware families, such as `A2`, that the SoC `name` may belong to; empty if it is unknown."""
    return next((families for pattern, families in _SOC_FAMILIES.items() if re.search(pattern, name.upper())), set())


def find_cpu_statement(lines: Sequence[LogLine]) -> str | None:
    """Return the text in `lines` which shows that the tests ran without an NPU, or None if there is none.

    Text such as `npu.is_available() False` always counts; `device: cpu` only if no line reports the device `npu`.
    """
    devices: dict[str, str] = {}
    for _, text, _ in _select_statements(lines):
        if unavailable := _NO_NPU.search(text):
            return unavailable[0]
        if not re.search(r"torch\.\w+\(|tensor\(|^ *test\w+ \(", text):
            for match in _DEVICE.finditer(text.lstrip(".")):
                if match[1].lower() != "none" or "accelerator" in match[0].lower():
                    devices[match[1].lower()] = match[0].strip()
    return None if "npu" in devices else next(iter(devices.values()), None)


def find_assignments(lines: Sequence[LogLine], names: Sequence[str]) -> list[EnvironmentAssignment]:
    """Return the assignments to the environment variables `names`, in shell or Python syntax or as printed.

    `unset` and `env -u` give the value None. Lines with an error, a warning or torch's auto-loading hint are skipped.
    """
    pattern = re.compile(
        rf"(?P<unset>unset (?:\w+ ){{0,8}}|env -u )?\b(?P<name>{'|'.join(names)})\b"
        r"(?:(?:[\"']\]? ?[=:,] ?| ?: ?(?=\S)| ?= (?=[\d\"'])|=)(?P<value>\"[^\"]{0,80}\"|'[^']{0,80}'|[^\s;&)]*+))?"
    )
    assignments = []
    for number, text, _ in lines:
        matches = list(pattern.finditer(text))
        if not matches or re.search(r"Error: |Warning: |auto-loading with", text):
            continue
        is_inline = bool(re.search(r"python|pytest|torchrun", text)) and not re.search(r"export |unset ", text)
        for match in matches:
            if match["unset"] or match["value"] is not None:
                value = None if match["unset"] else match["value"].strip("\"',")
                assignments.append(EnvironmentAssignment(number, match["name"], value, is_inline))
    return assignments
