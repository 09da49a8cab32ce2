"""Parses a docstring in Google, NumPy or reST style into plain text without Sphinx markup."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

MAX_SUMMARY_LENGTH = 500
MIN_OVERVIEW_LENGTH = 32
SHORT_OVERVIEW_LENGTH = 160
MAX_DESCRIPTION_LENGTH = 320
_SECTION_KINDS = {
    **dict.fromkeys(("args", "arguments", "parameters", "params", "other parameters", "attributes"), "parameters"),
    **dict.fromkeys(("keyword args", "keyword arguments", "kwargs", "fields"), "parameters"),
    **dict.fromkeys(("returns", "return", "yields", "yield"), "result"),
    **dict.fromkeys(("raises", "raise", "throws"), "errors"),
    **dict.fromkeys(("example", "examples", "shape", "note", "notes", "warning", "see also"), "other"),
}
_FIELD_PATTERN = re.compile(r":(param|arg|type|returns?|rtype|raises?)\b([^:]*):(?!`)\s*(.*)", re.DOTALL)
_ENTRY_PATTERN = re.compile(
    r"(?:[-*] )?(?P<names>[\\*`]*[\w.]+`*(?:, [\\*`]*\w+`*)*)\s*(?:\((?P<type>.*?)\)\s*)?(?::|--?\s)\s*(?P<text>.*)"
)
_ADMONITION_PATTERN = re.compile(r"\.\. (?:note|warning) ?::(.*)", re.DOTALL | re.IGNORECASE)
_ERROR_PHRASE = re.compile(
    r"(?i)\b(raise|throw|result)[a-z]* (in )?(an? )?`?\w*(error|exception)\b"
    r"|(error|exception)`? (is|will be) (raised|thrown)|can only be (called|used) (on|with)"
)
_OVERLOAD_HEADING = re.compile(r"Overloaded function|\d+\. \w+\(.*\) -> ")
_DANGLING_END = re.compile(r"(?<=\.) (?:[^.]|\.(?! ))*\b(?:following\b[^.]*|follows):$| :param .*")
"""A last sentence that announces a block, or a field that no blank line separates."""
_INLINE_SIGNATURE = re.compile(r"^[\w.]+\(.*\) -> \w+(?:,| --) ")
_LITERAL_BLOCK = re.compile(r"(?<=\w)::\n?\n +(\S[^`\n]*)(?=\n *\n|\n?\Z)")
"""A marker `::` and the one line of code that it introduces."""
_SKIPPED_EXAMPLE = re.compile(r"doctest: *\+(SKIP|REQUIRES)")
_LATEX_SIGNS = {"times": "*", "cdot": "*", "leq": "<=", "le": "<=", "geq": ">=", "ge": ">=", "neq": "!="}
_CROSS_REFERENCE = re.compile(r"\bthe (above|following)\b")
_NEGATION = re.compile(r"(?i)(\bnot|n't|never|without|instead of|than) (rais|throw)|\bno (error|exception)")
_SENTENCE_BOUNDARY = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])\s+(?=[A-Z`])")


@dataclass
class Docstring:
    """The parts of a docstring. Each text is one line, with names in single backticks."""

    signature: str | None = None
    """The signature at its start, from the opening parenthesis."""
    paragraphs: list[str] = field(default_factory=list)
    """The prose before the first section, directive or example."""
    remarks: list[str] = field(default_factory=list)
    """The later prose, notes and warnings."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """By parameter name, without asterisks."""
    types: dict[str, str] = field(default_factory=dict)
    result: str | None = None
    errors: list[tuple[str, str]] = field(default_factory=list)
    """Each exception class with its description."""
    example: str | None = None
    """The program in the first block of `>>>` lines."""

    @property
    def summary(self) -> str | None:
        """The first paragraph, shortened to `MAX_SUMMARY_LENGTH`."""
        text = _DANGLING_END.sub("", self.paragraphs[0]) if self.paragraphs else ""
        return shorten_prose(re.sub("::?$", ".", _INLINE_SIGNATURE.sub("", text)), MAX_SUMMARY_LENGTH) or None

    @property
    def overview(self) -> str | None:
        """The `summary`, with the next paragraph if either the summary or both are short and that is not on errors."""
        first, second, *_ = *self.paragraphs, "", ""
        if " " not in second or second.endswith(":") or _ERROR_PHRASE.search(second):
            return self.summary
        is_short = len(first) < MIN_OVERVIEW_LENGTH or len(first + second) <= SHORT_OVERVIEW_LENGTH
        return (
            shorten_prose(first + (" " if first.endswith((".", ":")) else ". ") + second) if is_short else self.summary
        )

    def _list_details(self, texts: list[str]) -> list[str]:
        """Return the complete sentences of `texts` that the `overview` does not have, shortened."""
        sentences = (sentence for text in texts for sentence in _SENTENCE_BOUNDARY.split(text))
        return [shorten_prose(item) for item in sentences if item.endswith(".") and item not in (self.overview or "")]

    def find_mention(self, name: str) -> str | None:
        """Return the first sentence after the overview that has the parameter `name` as code, or a call of it."""
        pattern = re.compile(rf"`{re.escape(name)}[`(]")
        return next(filter(pattern.search, self._list_details(self.paragraphs)), None)

    def list_quoted_values(self, name: str) -> tuple[str, ...]:
        """Return the quoted words that directly follow the parameter `name` in the prose, as in `mode is 'sum'`."""
        pattern = rf"""\b{re.escape(name)}`?(?: argument)?(?: is| ?==?) ?`?['"](\w+)['"]"""
        return tuple(dict.fromkeys(map(repr, re.findall(pattern, " ".join(self.paragraphs + self.remarks)))))

    def list_errors(self) -> list[tuple[str, str]]:
        """Return `errors`, or else each sentence after the overview on a failure, with the class that it names."""
        sentences = filter(_ERROR_PHRASE.search, self._list_details(self.paragraphs + self.remarks))
        return self.errors or [
            ("".join(re.findall(r"\b[A-Z]\w+Error\b", sentence)[:1]), sentence)
            for sentence in sentences
            if not (_NEGATION.search(sentence) or _CROSS_REFERENCE.search(sentence))
        ]


def parse_docstring(text: str | None, name: str) -> Docstring:
    """Parse the cleaned docstring `text` of the function or class `name`."""
    docstring = Docstring(example=_read_example(text or ""))
    docstring.signature, text = _split_signature((text or "").strip("\n"), name)
    text = _LITERAL_BLOCK.sub(_inline_literal_block, text)
    is_introduction = True
    for kind, block, is_numpy in _iter_blocks(text.split("\n")):
        if kind == "prose" and is_introduction:
            docstring.paragraphs += [] if _OVERLOAD_HEADING.match(block) else [strip_markup(block)]
        elif kind == "prose" or (kind == "directive" and _ADMONITION_PATTERN.match(block)):
            docstring.remarks.append(_read_prose(_ADMONITION_PATTERN.sub(r"\1", block)))
        elif kind == "field":
            _add_field(docstring, block)
        elif kind == "result":
            docstring.result = docstring.result or _read_result(block, is_numpy)
        elif kind in ("parameters", "errors"):
            _add_entries(docstring, kind, block, is_numpy)
        is_introduction &= kind == "prose" or (kind == "directive" and not docstring.paragraphs)
    return docstring


def _inline_literal_block(match: re.Match[str]) -> str:
    """Return the `match` of `_LITERAL_BLOCK` as code in its sentence, unless it is a directive or an example."""
    line = match.string[: match.start()].rpartition("\n")[2].strip()
    is_sentence = " " in line and not line.startswith("..") and not match[1].startswith(">>>")
    return f": `{match[1]}`." if is_sentence else match[0]


def _read_example(text: str) -> str | None:
    """Return the program in the first block of `>>>` lines of `text`; None if there is none or doctests skip it."""
    block = re.search(r"(?m)^ *>>> .*(?:\n(?: *\S.*| *(?=\n *>>> )))*", text)
    if not block or _SKIPPED_EXAMPLE.search(block[0]):
        return None
    lines = re.findall(r"(?m)^ *(?:>>>|\.\.\.) (.*\S)", block[0])
    return "\n".join(line for line in lines if "doctest:" not in line) or None


def strip_markup(text: str) -> str:
    """Return `text` on one line, with Sphinx roles and double backticks as backticks, links and emphasis as text."""
    text = re.sub(r"`([^`<]+?)\s*<[^`>]+>`__?", r"\1", " ".join(text.split()))
    text = re.sub(r"(?<=\w)::(?= )", ":", text.removeprefix(". "))
    text = re.sub(r"(?<![^\s(])(\*\*?)([A-Za-z]\w*)\1(?![\w*])", r"\2", text)
    text = re.sub(r":math:`([^`]+)`", lambda match: f"`{_simplify_formula(match[1])}`", text)
    text = re.sub(r":[\w:]+:`[~!]?([^`]+?)(?: ?<[\w.-]+>)?`", r"`\1`", text)
    return re.sub(r"`([^`]+)`_(?!\w)", r"\1", text.replace("``", "`")).replace("\\*", "*").replace("\\ ", " ")


def _simplify_formula(formula: str) -> str:
    """Return the LaTeX `formula` without font commands, and with plain signs for common relations and products."""
    formula = re.sub(r"\\(?:text\w*|math\w+|operatorname)\{([^{}]*)\}", r"\1", formula).replace("\\_", "_")
    return re.sub(r"\\([a-z]+)", lambda match: _LATEX_SIGNS.get(match[1], match[0]), formula)


def shorten_prose(text: str, max_length: int = MAX_DESCRIPTION_LENGTH) -> str:
    """Return `text`, or if it exceeds `max_length`, its first sentences or words followed by an ellipsis."""
    if len(text) <= max_length:
        return text
    ends = [match.start() for match in _SENTENCE_BOUNDARY.finditer(text, 0, max_length)]
    start = text[: ends[-1]] if ends else text[:max_length].rpartition(" ")[0]
    return (start.rpartition("`")[0].rstrip() if start.count("`") % 2 else start) + " …"


def get_first_sentence(text: str) -> str:
    """Return the first sentence of the prose `text`."""
    return _SENTENCE_BOUNDARY.split(text)[0]


def _split_signature(text: str, name: str) -> tuple[str | None, str]:
    """Return the signature of `name` with which `text` starts, or None, and the remaining text.

    A line such as `D.pop(k) -> v, remove the key and return its value` also stays in the text.
    """
    match = re.match(rf"\s*(?:[\w.]+\.)?{re.escape(name)}(\((?:.|\n(?!\s*\n))*?\)( *->.*)?) *$", text, re.MULTILINE)
    if not match:
        return None, text
    if re.search(r"(?: [A-Za-z'-]+){4}", match[2] or ""):
        return match[1].removesuffix(match[2]), text
    return " ".join(match[1].split()), _split_signature(text[match.end() :].strip("\n"), name)[1]


def _get_indent(line: str) -> int:
    """Return the number of leading whitespace characters of `line`."""
    return len(line) - len(line.lstrip())


def _match_header(lines: list[str], index: int) -> tuple[str, str, bool] | None:
    """Return the kind, the inline text and whether it is underlined, if a section starts at `lines[index]`."""
    line = lines[index].strip()
    if index + 1 < len(lines) and re.fullmatch(r"\s*(-{3,}|={3,})\s*", lines[index + 1]):
        return _SECTION_KINDS.get(line.lower().rstrip(":"), "other"), "", True
    title, colon, inline_text = line.partition(":")
    if (
        (colon or title in ("Return", "Returns", "Args"))
        and title.lower() in _SECTION_KINDS
        and (title[0].isupper() or not inline_text)
    ):
        return _SECTION_KINDS[title.lower()], inline_text.lstrip(": "), False
    if _FIELD_PATTERN.match(line):
        return "field", line, False
    return ("other" if line[0] == ">" else "directive", line, False) if line.startswith((".. ", ">>>")) else None


def _ends_block(lines: list[str], index: int, header_indent: int | None, is_numpy: bool) -> bool:
    """Return whether `lines[index]` is past a block, which is indented beyond `header_indent` unless that is None."""
    if not lines[index].strip():
        return header_indent is None and not is_numpy
    if header_indent is not None:
        return _get_indent(lines[index]) <= header_indent
    header = _match_header(lines, index)
    return header is not None and (header[2] or not is_numpy)


def _iter_blocks(lines: list[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield the kind and text of each paragraph, section, field and directive, and whether it is in NumPy style."""
    index = 0
    while index < len(lines):
        if not lines[index].strip():
            index += 1
            continue
        kind, inline_text, is_numpy = _match_header(lines, index) or ("prose", lines[index], False)
        indent, start = _get_indent(lines[index]), index + 1 + is_numpy
        following = next((line for line in lines[start:] if line.strip()), "")
        is_indented = kind != "prose" and not is_numpy and _get_indent(following) > indent
        index = start
        while index < len(lines) and not _ends_block(lines, index, indent if is_indented else None, is_numpy):
            index += 1
        yield kind, f"{inline_text}\n{textwrap.dedent(chr(10).join(lines[start:index]))}".strip("\n"), is_numpy


def _read_prose(text: str) -> str:
    """Return the prose of `text` before its first directive or example, with an ellipsis if that cuts a sentence."""
    prose, *rest = map(strip_markup, re.split(r"^\s*(?:\.\. |>>>)", text, flags=re.MULTILINE))
    return f"{prose} …" if prose and rest and not prose.endswith(".") else prose


def _read_description(text: str) -> str:
    """Return the prose of `text`, shortened."""
    return shorten_prose(_read_prose(text))


def _read_result(block: str, is_numpy: bool) -> str | None:
    """Return the description in the section `block` on the result. In NumPy style, its first line is the type."""
    return _read_description(re.sub(r"\n\s+", ": ", block, count=1) if is_numpy else block) or None


def _add_field(docstring: Docstring, block: str) -> None:
    """Add the reST field `block`, such as `:param int x: text`, to `docstring`."""
    match = _FIELD_PATTERN.match(block)
    assert match
    key, words, text = match[1], match[2].split(), _read_description(match[3])
    if key.startswith("return"):
        docstring.result = text or None
    elif key.startswith("raise") and words:
        docstring.errors.append((words[-1], text))
    elif key == "type" and words:
        docstring.types[words[-1]] = text.replace("`", "")
    elif key in ("param", "arg") and words:
        docstring.descriptions[words[-1].lstrip("\\*")] = text
        docstring.types |= {words[-1]: " ".join(words[:-1])} if words[1:] else {}


def _add_entries(docstring: Docstring, kind: str, block: str, is_numpy: bool) -> None:
    """Add the entries of the section `block`, which lists parameters or errors according to `kind`, to `docstring`."""
    entries: list[str] = []
    for line in block.split("\n"):
        is_entry = line and not _get_indent(line) and (is_numpy or _ENTRY_PATTERN.match(strip_markup(line)))
        is_entry = is_entry or re.match(r"[\w*]+ \([^)]*$", line)  # the type continues on the next line
        if is_entry or not entries:
            entries.append(line)
        else:
            entries[-1] += "\n" + line
    for entry in entries:
        if is_numpy:
            header, _, text = entry.partition("\n")
            names, _, type_text = header.partition(":")
        elif match := _ENTRY_PATTERN.match(_read_prose(entry)):
            names, type_text, text = match["names"], match["type"] or "", match["text"]
        else:
            continue
        for name in (name.strip("\\*` ") for name in names.split(",")):
            if kind == "errors":
                is_class = re.fullmatch(r"(\w+\.)*[A-Z]\w*", name)
                docstring.errors += [(name, _read_description(text))] if is_class else []
            else:
                docstring.descriptions.setdefault(name, _read_description(text))
                type_text = re.sub(r",? *\boptional\b", "", strip_markup(type_text).replace("`", "")).strip(", ")
                docstring.types |= {name: type_text} if type_text and name not in docstring.types else {}
