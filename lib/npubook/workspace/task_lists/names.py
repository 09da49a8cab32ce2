"""Extraction of API names from one normalized line.

The line is scanned for groups: identifiers joined by `/`, `、`, `和`, `and` and the like. A group is requested or
only mentioned, depending on its position. All text that yields no entry is then searched for mentions, so a name
that the rules reject is still reported.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from npubook.model.names import MAX_NAME_LENGTH, ApiName
from npubook.workspace.task_lists.model import ApiEntry

_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*+"
_DOTTED_NAME = re.compile(rf"{_IDENTIFIER}(?:\.{_IDENTIFIER})*+")
_TOKEN = re.compile(r"(?:\d++\.(?=[A-Za-z_]))?(?P<name>\w++(?:\.\w++)*+)", re.ASCII)
_QUALIFIED_PREFIXES = ("torch.", "torch_npu.", "Tensor.")
_QUALIFIED_NAME = re.compile(r"(?:torch|Tensor)\.[A-Za-z_]")
_QUOTES = "`'\"“”‘’「」[]【】*~"
_QUOTE_RUN = rf"[{re.escape(_QUOTES)}]*+"
_CLOSING_QUOTES = re.compile(_QUOTE_RUN)
_ITEM_SEPARATOR = re.compile(
    rf" ?(?:(?P<slash>/)|(?P<enumeration>、|以及|或者|[和与及或])|(?P<comma>(?:, ?)?(?:and/or|and|or)(?= )|[,;&+])"
    rf"|(?<= )(?P<space>)) ?{_QUOTE_RUN}(?:\.(?=[A-Za-z_]))?"
)
_END_OF_ITEM = re.compile(rf"{_QUOTE_RUN}(?: ?(?:$|[,;:、。/(&]|\.(?!\w)|以及|[和与及或等])| (?:and|or|-) )")
_END_OF_CLAUSE = re.compile(r" ?(?:$|[,;、。]|\.(?!\w))")
_INCOMPLETE_SUFFIX = re.compile(rf"\.[*<(\w]|(?<=_)\*(?!\*)|\. {_IDENTIFIER}$", re.ASCII)
_NOT_IN_ARGUMENTS = re.compile(r"[A-Za-z]\.[A-Za-z_]|[、/]")
_DESCRIPTION_START = re.compile(r" ?(?::|[—–→#]|--|->|=>|//)| - ")
_EXAMPLE_PREFIX = re.compile(
    r"(?i)(?:如|类似于?|参[考见照]|详见|等价于|等同于|不同于|不含|不包[含括]|排除|(?:^|[ ,])同"
    r"|\b(?:e\.g\.?|such as|like|see|unlike|similar to|same as|alias (?:of|for)|except|excluding))[ ,:`]*$"
)
_NEW_CLAUSE = re.compile(rf"(?:[,;、。•]|\d[.)]) ?{_QUOTE_RUN}$")
_PATH = re.compile(r"(?<![\w./@-])[\w./@-]++", re.ASCII)
_FILE_SUFFIX = re.compile(
    r"\.(?:pyi?|py\.patch|md|rst|txt|csv|xlsx|ya?ml|json|toml|html|cpp|cu|h|sh|so|com|cn|org)\.?$"
)
_BRACE_LIST = re.compile(r"(?<=\w\.)\{([\w ,、/]++)\}", re.ASCII)
_MENTION = re.compile(r"(?<!\w)(?:`\w++`|\.?\w++(?:\.\w++)*+(?:/\w++(?:\.\w++)*+)*+(?:\.?\*)?)", re.ASCII)
_MEMBER_LIST = re.compile(rf" ?[:(] ?({_IDENTIFIER}(?: ?[,、/] ?{_IDENTIFIER})++)(?:\)|[.。;]?$)")
_STOP_WORDS = frozenset(
    "a an the this that these those which it its is are was be to in on of for with as if so but not then also please "  # noqa: SIM905
    "we and or etc e.g i.e na tbd todo none null nan total note notes task tasks see master main "
    "API APIs NPU CPU GPU CUDA CANN PyTorch torch torch_npu".split()
)


class NameExtraction(NamedTuple):
    """The APIs that a line requests, and the names that it only mentions."""

    entries: list[ApiEntry]
    mentions: list[str]
    """Text that resembles an API name and is in no entry."""


class _NameItem(NamedTuple):
    """One name of a group, with its span in the line."""

    name: str
    start: int
    end: int
    separator: str | None
    """The name of the `_ITEM_SEPARATOR` group that precedes the item; None for the first of a group."""
    is_quoted: bool


class _ScanContext(Enum):
    """The part of the line that the scanner is in, which decides whether a name is requested or only mentioned."""

    SENTENCE = auto()
    """Every name is requested."""
    IMPLICIT_DESCRIPTION = auto()
    """After the subject of a list item: only a name that starts a clause is requested."""
    DESCRIPTION = auto()
    """After `subject:`: only the next `subject:` is requested."""


def extract_names(line: str, *, is_api_field: bool = False, is_list_item: bool = False) -> NameExtraction:
    """Return the APIs that `line` requests and the names that it only mentions.

    With `is_api_field`, a plain word such as `neg` is a name too. With `is_list_item`, the text after a leading name
    describes it.
    """
    if "." in line and _DOTTED_NAME.fullmatch(line) and not _FILE_SUFFIX.search(line):
        return NameExtraction([ApiEntry((line,))], [])
    return _LineScanner(line, is_api_field, is_list_item).scan_line()


def find_name_mentions(text: str) -> list[str]:
    """Return the dotted, snake_case and backticked identifiers in `text`, other than file paths."""
    if "." not in text and "_" not in text and "`" not in text:
        return []
    tokens = (match[0] for match in _MENTION.finditer(_PATH.sub(_mask_file_path, text)))
    return [token.strip("`") for token in tokens if _resembles_name(token)]


def has_qualified_name(text: str) -> bool:
    """Return whether `text` contains a name of the form `torch.NAME` or `Tensor.NAME`."""
    return bool(_QUALIFIED_NAME.search(text))


def _resembles_name(token: str) -> bool:
    """Return whether `token` looks like code (backticked, snake_case or dotted) and is not a stop word."""
    name = token.strip("`")
    is_code = re.search(r"^`[A-Za-z]|_|\.[A-Za-z]{2}|[A-Za-z]\.[A-Za-z*]|^torch\.", token)
    return bool(is_code and re.search(r"[A-Za-z]", name)) and not _is_stop_word(name)


def _is_stop_word(word: str) -> bool:
    """Return whether `word` is a common word or product name that is not to be read as an API name."""
    return word in _STOP_WORDS or word.lower() in _STOP_WORDS


def _is_plain_word(name: str) -> bool:
    """Return whether `name` has neither a dot nor an underscore, and so may be prose."""
    return "." not in name and "_" not in name


def _mask_file_path(match: re.Match[str]) -> str:
    """Return NUL if the matched text is a file path or a repository directory, otherwise the text itself."""
    is_file = _FILE_SUFFIX.search(match[0]) and not match[0].startswith(_QUALIFIED_PREFIXES)
    is_directory = match[0].startswith(("docs/", "test/", "torch/", "torch_npu/")) and "." not in match[0]
    return "\0" if is_file or is_directory else match[0]


def _match_parentheses(text: str) -> dict[int, int]:
    """Map the index of each `(` to the index after its `)`."""
    end_indices, open_indices = {}, []
    for match in re.finditer(r"[()]", text):
        if match[0] == "(":
            open_indices.append(match.start())
        elif open_indices:
            end_indices[open_indices.pop()] = match.end()
    return end_indices


def _expand_shorthand(item: _NameItem, previous_name: ApiName) -> ApiEntry:
    """Return the entry for the undotted `item` after the dotted `previous_name`, as in `Node.append/prepend`.

    `2d` replaces the end of a name such as `Conv1d`. Otherwise the spellings are a sibling of `previous_name` and, if
    that is capitalized, its member. Unless a slash precedes `item`, its bare name is a spelling too, and a plain word
    is tentative.
    """
    if item.name[0].isdigit():  # Conv1d/2d
        return ApiEntry((previous_name[: -len(item.name)] + item.name,))
    spellings = [f"{previous_name.parent}.{item.name}"]
    if previous_name.short_name[0].isupper():
        spellings.append(f"{previous_name}.{item.name}")
    if item.separator == "slash":
        return ApiEntry(tuple(spellings))
    is_plain_word = _is_plain_word(item.name)
    is_class_member = previous_name.parent.short_name[0].isupper()
    spellings.insert(len(spellings) if is_plain_word or is_class_member else 0, item.name)
    return ApiEntry(tuple(spellings), is_tentative=is_plain_word)


class _LineScanner:
    """A single-use scanner that collects the API entries and mentions of one line."""

    def __init__(self, line: str, is_api_field: bool, is_list_item: bool) -> None:
        """Prepare to scan `line`: rewrite `a.{b, c}` as `a.b/c`, mask file paths and `N/A`, and match parentheses.

        With `is_api_field`, a plain word is a name too. With either flag, the text after a leading name describes it.
        """
        line = _BRACE_LIST.sub(lambda match: re.sub(r"[ ,、/]+", "/", match[1].strip()), line)
        self.text = _PATH.sub(_mask_file_path, line.replace("N/A", "\0"))
        self.is_api_field = is_api_field
        self.is_list_item = is_list_item or is_api_field
        self.parenthesis_ends = _match_parentheses(self.text)
        self.content_start = len(self.text) - len(self.text.lstrip(_QUOTES + " "))
        self.context = _ScanContext.SENTENCE
        self.entries: list[ApiEntry] = []
        self.mentions: list[str] = []
        self.consumed_spans: list[tuple[int, int]] = []

    def scan_line(self) -> NameExtraction:
        """Return the entries of the requested groups, and the mentions in the remaining text."""
        position = 0
        while token := _TOKEN.search(self.text, position):
            group, position = self._read_group(token)
            if group and self._is_requested(group, position):
                entry_count = len(self.entries)
                self._add_group(group, position)
                if len(self.entries) > entry_count:
                    self._update_context(group, position)
        remainder, position = [], 0
        for start, end in self.consumed_spans:
            remainder.append(self.text[position:start])
            position = end
        remainder.append(self.text[position:])
        return NameExtraction(self.entries, [*self.mentions, *find_name_mentions(" ".join(remainder))])

    def _read_group(self, token: re.Match[str]) -> tuple[list[_NameItem], int]:
        """Return the group that starts at `token`, and the index at which scanning resumes."""
        group: list[_NameItem] = []
        separator_kind: str | None = None
        group_end = token.end()
        has_dotted_name = False
        while self._is_group_member(token, separator_kind, group, has_dotted_name):
            name, start = token["name"], token.start("name")
            has_dotted_name = has_dotted_name or "." in name
            item_end, group_end = self._skip_suffixes(token.end(), has_dotted_name or not _is_plain_word(name))
            if _INCOMPLETE_SUFFIX.match(self.text, item_end) or _FILE_SUFFIX.search(name):
                following_token = _TOKEN.match(self.text, item_end + 1)
                return group, following_token.end() if following_token else group_end
            group.append(_NameItem(name, start, item_end, separator_kind, self.text[start - 1 : start] == "`"))
            separator = _ITEM_SEPARATOR.match(self.text, group_end)
            next_token = separator and _TOKEN.match(self.text, separator.end())
            if not (separator and next_token):
                break
            token, separator_kind = next_token, separator.lastgroup
        return group, group_end

    def _is_group_member(
        self, token: re.Match[str], separator_kind: str | None, group: list[_NameItem], has_dotted_name: bool
    ) -> bool:
        """Return whether `token`, after a separator of `separator_kind`, continues `group` (or starts it if empty).

        A plain word that is rejected after a dotted name and a comma is recorded as a mention.
        """
        name = token["name"]
        if not _DOTTED_NAME.fullmatch(name):
            is_shorthand = separator_kind == "slash" and has_dotted_name  # Conv1d/2d
            return is_shorthand and all(re.fullmatch(r"\d[dD]", text) for text in (name, group[-1].name[-2:]))
        if "." not in name and self.text.startswith("=", token.end()):  # a keyword argument
            return False
        if separator_kind == "space":
            return "." in name and "." in group[-1].name and not _is_stop_word(name)
        is_complete = _END_OF_ITEM.match(self.text, token.end()) is not None
        if _is_stop_word(name):  # `to` is a method of Tensor and Module
            return name == "to" and has_dotted_name and (is_complete or separator_kind != "comma")
        if separator_kind == "comma" and _is_plain_word(name) and not is_complete:
            if has_dotted_name:
                self.mentions.append(name)
            return False
        return True

    def _skip_suffixes(self, position: int, is_code: bool) -> tuple[int, int]:
        """Return the index after a name's call arguments, and the index after its quotes and parenthesized remark.

        The name ends at `position`. `is_code` means that it, or its group, is evidently not prose; a remark is skipped
        only then or in an API field. The plain words of a remark such as `(append, prepend)` are recorded as mentions.
        """
        end = self.parenthesis_ends.get(position, position)
        may_be_call = is_code or self.text.startswith(("()", "(...)"), position)
        item_end = end if may_be_call and not _NOT_IN_ARGUMENTS.search(self.text, position, end) else position
        position = self._skip_quotes(item_end)
        remark_start = position + self.text.startswith(" (", position)
        if (is_code or self.is_api_field) and remark_start in self.parenthesis_ends:
            self._add_member_list_mention(remark_start)
            position = self._skip_quotes(self.parenthesis_ends[remark_start])
        return item_end, position

    def _skip_quotes(self, position: int) -> int:
        """Return the index after the quote and emphasis characters at `position`."""
        quotes = _CLOSING_QUOTES.match(self.text, position)
        assert quotes
        return quotes.end()

    def _add_member_list_mention(self, position: int) -> None:
        """Record as mentions the plain words of a list at `position`, as in `Node: append, prepend`.

        `find_name_mentions` would treat them as prose.
        """
        if members := _MEMBER_LIST.match(self.text, position):
            self.mentions += filter(_is_plain_word, _DOTTED_NAME.findall(members[1]))

    def _is_requested(self, group: list[_NameItem], end: int) -> bool:
        """Return whether `group`, which ends at index `end`, is requested, not an example or part of a description.

        In a sentence, every group is, except after a phrase such as `e.g.` once the line has an entry. In a
        description, the first name must be dotted, and either extend the last entry after a colon or start a new
        clause. That clause must have its own description, unless the context is implicit and the name follows `;` or
        agrees with the last entry in having a `torch.` prefix.
        """
        prefix = self.text[max(0, group[0].start - 16) : group[0].start]
        if self.context is _ScanContext.SENTENCE:
            return not (self.entries and _EXAMPLE_PREFIX.search(prefix))
        if "." not in group[0].name:
            return False
        if prefix.rstrip(" `").endswith(":") and group[0].name.startswith(self.entries[-1].spellings[0] + "."):
            return True  # `torch.nn: torch.nn.Linear`
        if not _NEW_CLAUSE.search(prefix):
            return False
        if _DESCRIPTION_START.match(self.text, end):
            return True
        is_same_form = group[0].name.startswith("torch.") == self.entries[-1].spellings[0].startswith("torch.")
        return self.context is _ScanContext.IMPLICIT_DESCRIPTION and (is_same_form or ";" in prefix[-3:])

    def _add_group(self, group: list[_NameItem], end: int) -> None:
        """Add an entry, and its consumed span, for each accepted item of `group`, which ends at index `end`.

        A dotted name is always accepted, and an undotted one after it is expanded as shorthand. Other words depend on
        their position, their quoting and the rest of the group; a rejected plain word next to code may be recorded as a
        mention. An entry is tentative if it may be prose.
        """
        is_leading = group[0].start == self.content_start
        is_standalone = is_leading and bool(_END_OF_CLAUSE.match(self.text, end))
        is_subject = is_leading and bool(_DESCRIPTION_START.match(self.text, end))
        has_qualified_name = any(item.name.startswith(_QUALIFIED_PREFIXES) for item in group)
        has_code = not all(_is_plain_word(item.name) for item in group)
        previous_name = None
        for item in group:
            entry = None
            if "." in item.name:
                is_certain = has_qualified_name or is_standalone or is_subject or item.is_quoted
                entry = ApiEntry((item.name,), not (is_certain or (is_leading and self.is_list_item)))
                previous_name = ApiName(item.name) if len(item.name) <= MAX_NAME_LENGTH else None
            elif previous_name:
                entry = _expand_shorthand(item, previous_name)
            elif not _is_plain_word(item.name):
                if is_leading or has_qualified_name or item.is_quoted:
                    entry = ApiEntry((item.name,), not (is_standalone or (is_leading and self.is_api_field)))
            elif is_standalone and (self.is_api_field or item.is_quoted):
                entry = ApiEntry((item.name,))
            elif (is_standalone and has_code) or (is_leading and self._is_plain_subject(is_subject, end)):
                entry = ApiEntry((item.name,), is_tentative=True)
            elif has_code and group[-1].separator != "comma":
                self.mentions.append(item.name)
            if entry:
                self.entries.append(entry)
                self.consumed_spans.append((item.start, item.end))

    def _is_plain_subject(self, has_delimiter: bool, end: int) -> bool:
        """Return whether a leading plain word is described by the text after `end` (`- relu: ...`), not its label.

        It never is if a qualified name follows. If a delimiter such as `:` follows (`has_delimiter`), it is in a list
        item; otherwise only in an API field, before non-ASCII text.
        """
        following_text = self.text[end : end + 20].lstrip(": `")
        if following_text.startswith(_QUALIFIED_PREFIXES):
            return False
        return self.is_list_item if has_delimiter else self.is_api_field and not following_text[:1].isascii()

    def _update_context(self, group: list[_NameItem], end: int) -> None:
        """Switch to a description context if the text after `group`, from index `end`, describes it.

        A delimiter such as `:` starts `DESCRIPTION` and records a following member list as mentions, unless `group` is
        an undotted label of a qualified name. Without a delimiter, a leading group starts `IMPLICIT_DESCRIPTION` in a
        list item, or if its first name is dotted but not qualified.
        """
        first_name = group[0].name
        is_short_name = "." in first_name and not first_name.startswith(_QUALIFIED_PREFIXES)
        if _DESCRIPTION_START.match(self.text, end):
            is_label = "." not in first_name and self.text[end : end + 20].lstrip(": `").startswith(_QUALIFIED_PREFIXES)
            if not is_label:
                self.context = _ScanContext.DESCRIPTION
                self._add_member_list_mention(end)
        elif group[0].start == self.content_start and (self.is_list_item or is_short_name):
            self.context = _ScanContext.IMPLICIT_DESCRIPTION
