"""Check the maintainer's text in an output directory: each `issue.md` from its first chapter on, and each pull request.

It reports words about npubook or for the author, repeated sentences, and the share of issues whose first chapter has
the labels for parameters, result and errors. The exit code is 1 if it finds a word or a repetition.

Usage: python benchmarks/issue_text.py OUTPUT_DIRECTORY
"""

import re
import sys
from collections import Counter
from pathlib import Path

_TOOL_TALK = re.compile(
    r"(?i)npubook|notebook|record\.json|--(?:adapt|regenerate|device|config|emulate)\b|\b(?:patch|confirm|test)_seconds"
    r"|工作区|笔记|作者|(?<!申)请(?!求)|预算|时限|脚本哈希|演练|模拟设备|模拟运行|试调用|试运行|变异|召回|使用点|运行观察"
    r"|静态分析|自动分析|运行记录|调查|自动生成|本工具|未见迹象|进入断言|进入源码分支|另一组输入|见源码|破坏检验"
    r"|rehearsal|workspace file|the author|\bplease\b|time budget|script hash|trial (?:call|run)|mutants?\b"
    r"|use sites?\b|static analysis|\bon record\b|investigation|auto-generated|automatically generated"
)
_TOOL_NAME = re.compile(r"(?i)npubook|rehearsal device|--(?:adapt|regenerate)\b")
_CODE_BLOCK = re.compile(r"(?ms)^ *(`{3,}).*?^ *\1$")
_CODE_SPAN = re.compile(r"(`+).+?\1")
_LABELS = {"参数": "Parameters", "返回": "Returns?|Result", "异常": "Errors|Raises|Exceptions"}
_MIN_SENTENCE_LENGTH = 12


def extract_body(text: str, is_issue: bool) -> str:
    """Return the part of `text` that is submitted: an issue from its first chapter, a pull request without notices."""
    if is_issue:
        return "".join(text.partition("\n## ")[1:])
    source_section, separator, rest = re.sub(r"(?s)<!--.*?-->", "", text).partition("【修改方案】")
    return re.sub(r"(?m)^>.*", "", source_section) + separator + rest.partition("【CheckList】")[0]


def find_tool_talk(body: str) -> list[str]:
    """Return the words in `body` that concern npubook or address the author; in code and quotations only its names."""
    prose = re.sub(r"(?m)^>.*|“[^”]*”", "", _CODE_SPAN.sub("", _CODE_BLOCK.sub("", body)))
    return sorted({*_TOOL_TALK.findall(prose), *_TOOL_NAME.findall(body)})


def find_repeated_sentences(body: str) -> list[str]:
    """Return the sentences that occur twice in the prose of `body`, without their list markers and bold labels."""
    counts: Counter[str] = Counter()
    for line in _CODE_BLOCK.sub("", body).split("\n"):
        if not line.startswith(("#", "|")):
            line = re.sub(r"^\s*(?:- )?(?:\*\*[^*]+\*\* ?)?", "", line)
            counts.update(map(str.strip, re.findall(r"(?:`[^`]*`|[^`])+?(?:。|\.(?= |$))", line)))
    return [sentence for sentence, count in counts.items() if count > 1 and len(sentence) >= _MIN_SENTENCE_LENGTH]


def list_explanation_labels(body: str) -> list[str]:
    """Return those of 参数, 返回 and 异常 that the first chapter of `body` has as a bold label, in either language."""
    chapter = body.split("\n## ")[1] if body else ""
    return [label for label, english in _LABELS.items() if re.search(rf"\*\*(?:{label}|{english})[（： (:]", chapter)]


def check_directory(directory: Path) -> int:
    """Print the findings for the issues and pull requests in `directory`, and return the number of faulty files."""
    issues, pull_requests = sorted(directory.glob("*/issue.md")), sorted(directory.glob("*/pr/*.md"))
    counts: Counter[str] = Counter()
    for path in (*issues, *pull_requests):
        body = extract_body(path.read_text(encoding="utf-8"), path.name == "issue.md")
        findings = {"tool talk": find_tool_talk(body), "repeated sentences": find_repeated_sentences(body)}
        for kind, items in findings.items():
            if items:
                print(f"{path.relative_to(directory)}: {kind}: {' | '.join(items)}")
                counts[kind] += 1
        counts["faulty"] += any(findings.values())
        labels = list_explanation_labels(body) if path.name == "issue.md" else []
        counts.update([*labels, *["all three"] * (len(labels) == len(_LABELS))])
    print(f"{len(issues)} issues and {len(pull_requests)} pull requests")
    for kind in ("tool talk", "repeated sentences"):
        print(f"files with {kind}: {counts[kind]}")
    for label in (*_LABELS, "all three"):
        print(f"issues with {label}: {counts[label]} ({counts[label] / max(len(issues), 1):.0%})")
    return counts["faulty"]


if __name__ == "__main__":
    sys.exit(bool(check_directory(Path(sys.argv[1]))))
