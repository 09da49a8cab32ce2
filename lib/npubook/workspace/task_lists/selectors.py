"""The parser of version expressions: names, lists, ranges and exclusions, in Chinese and English.

An expression is tokenized into one letter per token, and the grammar is matched against that string of letters.
"""

import math
import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from npubook.model.names import Release
from npubook.workspace.task_lists.model import VersionBound, VersionRange, VersionSelector, VersionTerm

MAX_EXPRESSION_LENGTH = 1000
DEVELOPMENT_BRANCHES = ("master", "main")


class VersionSyntaxError(ValueError):
    """A version expression does not parse. The message is the cause, without a location."""


def _build_keyword_pattern(chinese: str, english: str) -> str:
    """Return a regex that matches `chinese` anywhere, or `english` as a whole word."""
    return rf"{chinese}|(?<![a-z])(?:{english})(?![\w-])"


_RELEASE = r"v?\d{1,4}\.\d{1,4}(?:\.\d{1,4})?(?!\d)"
_SERIES = r"v?\d{1,4}(?:\.\d{1,4})?\.[xX*](?!\w)"
_NO_OPERAND = r"(?! ?(?:than|to|v?\d))"
_HIGHER = "(?:以上|之上|[以之往]后|后续|更[高新]|后)"
_LOWER = "(?:以下|[以之]前|更[低早]|前)"
_TOKEN_PATTERNS = {
    # Postfix bounds: u is `>=`, U is `>`, d is `<=`, D is `<`.
    "u": _build_keyword_pattern(
        rf"(?:以?及|或|和)其?{_HIGHER}|以上|起|开始|往后|至今|[至到~-]最新|(?<=\d)\+(?!\w)",
        rf"(?:(?:and|or) |& ?)(?:all )?(?:later|newer|above|higher|greater|after|up|beyond|onwards?){_NO_OPERAND}"
        r"|onwards?|(?:to|through|[~–-]) ?latest",
    ),
    "d": _build_keyword_pattern(
        rf"(?:以?及|或|和)其?{_LOWER}|以下", rf"(?:(?:and|or) |& ?)(?:earlier|older|below|lower|before){_NO_OPERAND}"
    ),
    "U": "[以之]后",
    "D": "[以之]前",
    # Prefix bounds: g is `>=`, G is `>`, l is `<=`, L is `<`, c is `~=`, n is `!=`.
    "g": _build_keyword_pattern(
        ">=|=>|[≥⩾]|不[低早小]于|[大高]于或?等于|至少|最低|自从?|从", "since|from|starting(?: from| with| at)?|at least"
    ),
    "l": _build_keyword_pattern(
        "<=|[≤⩽]|不[高晚大]于|[小低]于或?等于|不超过|最高|截[至止]到?", "up to(?: and including)?|at most"
    ),
    "c": "~=",
    "n": "!=|≠",
    "R": _build_keyword_pattern(r"->|[~〜→]|[-–—−]{1,2}|\.{2,3}|直?[至到]", "to|through|thru|until"),
    "G": _build_keyword_pattern(">|[大高晚]于", "after|above|(?:newer|later|higher|greater) than"),
    "L": _build_keyword_pattern("<|[小低早]于", "before|below|prior to|(?:older|earlier|lower|less) than"),
    "B": _build_keyword_pattern("介于", "between"),
    "b": "之间",
    # Z ends an exclusion, X starts or follows one, and I returns to inclusion.
    "Z": "除外|[以之]?外",
    "X": _build_keyword_pattern(
        "除[了去]?|排除|去[掉除]|跳过|暂?不(?:包[含括]|含|涉及|支持|适用|需要|要|用)|无需",
        "except(?: for)?|exclud(?:ing|ed?|es)|excl\\.?|exclusive|but(?: not)?(?! exc)"
        "|not(?: including| included)?|without|other than|apart from|skip(?:ping|ped)?",
    ),
    "I": _build_keyword_pattern("包[含括]|含", "includ(?:ing|ed)|inclusive|incl\\.?|plus"),
    "A": _build_keyword_pattern(r"全部|所有|全量|全(?=版本|分支)|各(?=版本|分支)|不限|任意|\*", "all|any|every"),
    # V is a version, & a conjunction, W an unknown word, and _ is skipped.
    "V": rf"{_SERIES}|(?:release/)?{_RELEASE}(?:\+(?!v?\d|master|main)\w+|\.?(?:post|rc|dev|a|b)\d+"
    r"|-(?!v?\d|master|main)\w[\w.]*)*|(?:master|main)(?![\w-])|主干|主线|主分支",
    "&": _build_keyword_pattern("以及|或者|[和与及或且&、/|]", "and|or"),
    "_": _build_keyword_pattern(
        r"[ `'\"“”\[\]【】:。+]|\.(?!\w)|==?|版本号?|分支|系列|范围内?|正式版|均|都|仅|只"
        r"|但是?|其中|其余|其他|的|在|为|共?[两三四五六七\d]个"
        r"|本 ?PR|合入[到至]?|配套|适用于?|适配|支持|覆盖|需要?|ascend(?:/pytorch)?(?![\w-])"
        r"|[\w-]{1,40}/pytorch:|(?:upstream|origin)/|(?:py)?torch(?:[_-]npu)?(?![a-z_-])",
        "versions?|branch(?:es)?|releases?(?!/)|only|both|the|but|supported|base",
    ),
    ",": ",",
    ";": "[;\n]",
    "(": r"\(",
    ")": r"\)",
    "W": r"[a-z][\w+-]*+(?:\.[\w+-]++)*+",
}
_TOKEN_KINDS = list(_TOKEN_PATTERNS)
_TOKEN = re.compile("|".join(f"({pattern})" for pattern in _TOKEN_PATTERNS.values()), re.ASCII | re.IGNORECASE)
_TERM = re.compile(
    r"(?P<closed>BV&Vb?|V&Vb|[gGB]?Vu?R[lL]?Vb?|V[lL][lL]V|VlV)|(?P<open>[gG]?V[uUR]|V[dD]|[gGlLcnR]V)|[VWA]"
)
_BOUND_MODIFIER = re.compile(r"\([XIZ]\)")
_RELEASE_TRAIN = re.compile(r"(?i)(?<![\d.])(?P<major>\d{1,4})\.\d+\.\d+-(?P<train>\d{1,4})\.\d+\.(?:rc)?\d+")
_REMARK = re.compile(r"\(([^()]*)\)")
_OTHER_PRODUCT = re.compile(r"(?i)(?<![a-z])(?:cann|python|cuda|triton|torchvision)[ :版本]*\d[\w.-]*+", re.ASCII)
_SOURCE_BRANCH = re.compile(r"^`?(?!v?\d)[A-Za-z][\w./:-]*+`? ?(?:→|->)", re.ASCII)
_NEGATION = re.compile(r"(?i)[不除无勿未非]|\b(?:no|not|skip\w*|drop\w*|exc\w+)\b")
_REF_NAME = re.compile(r"[\w][\w./+-]*", re.ASCII)
_VERSION_MENTION = re.compile(
    r"(?i)(?<![\d.])(?:(?<![a-z])v\d{1,2}(?:\.\d+)++|\d{1,2}\.\d+\.(?:\d++|x)(?!\.\d)|[12]\.\d{1,2}(?![\w%]|\.\d))"
    r"|\bmaster\b|^main$|\bmain(?= ?(?:branch|分支))",
    re.ASCII,
)


class _VersionToken(NamedTuple):
    """A token of a version expression. `kind` is a key of `_TOKEN_PATTERNS`."""

    kind: str
    text: str
    is_inclusive: bool | None = None
    """Set by a modifier such as `(含)` or `(exclusive)`."""


class ParsedVersionExpression(NamedTuple):
    """A selector, with the remarks that were removed from its text."""

    selector: VersionSelector
    remarks: tuple[str, ...]
    """The parts of the text that do not affect the selection."""


def find_version_mentions(text: str) -> list[str]:
    """Return the substrings of `text` that look like a release number or a development branch."""
    return _VERSION_MENTION.findall(text)


def parse_known_selector(text: str) -> ParsedVersionExpression | None:
    """Parse `text` as `parse_selector` does, but return None for a syntax error or an unknown word."""
    try:
        expression = parse_selector(text)
    except VersionSyntaxError:
        return None
    return None if expression.selector.unknown_words else expression


@lru_cache(maxsize=1024)
def parse_selector(text: str) -> ParsedVersionExpression:
    """Parse the normalized version expression `text`, or raise `VersionSyntaxError` with the cause.

    Returns the selector and the remarks removed from `text`. Unknown words are listed in the selector, not raised. Text
    that looks like a git ref and not like a release, such as `feature/x`, becomes a single unknown word even if it does
    not parse. Results are memoized.
    """
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise VersionSyntaxError(f"it is longer than {MAX_EXPRESSION_LENGTH} characters")
    expression, remarks = _split_remarks(text)
    try:
        tokens = _tokenize_expression(expression)
        included, excluded = _parse_terms(tokens)
    except VersionSyntaxError:
        is_ref_name = _REF_NAME.fullmatch(text) and text[0].isalnum() and re.search("[a-z]", text)
        if not is_ref_name or Release.from_version(text):
            raise
        tokens = [_VersionToken("W", text)]
    unknown_words = tuple(token.text for token in tokens if token.kind == "W")
    if unknown_words and _REF_NAME.fullmatch(text) and not any(Release.from_version(part) for part in text.split("/")):
        return ParsedVersionExpression(VersionSelector(text, (text,), (), (text,)), ())  # a git ref such as feature/x
    return ParsedVersionExpression(VersionSelector(text, included, excluded, unknown_words), remarks)


def _split_remarks(text: str) -> tuple[str, tuple[str, ...]]:
    """Return `text` without its remarks, and the remarks: other products' versions and operator-free parentheses.

    The source branch of `source → target` is discarded.
    """
    text = _SOURCE_BRANCH.sub("", text)
    remarks = _OTHER_PRODUCT.findall(text)

    def remove_remark(match: re.Match[str]) -> str:
        """Append the parenthesized text to `remarks` and return a space, or return the match unchanged.

        It is unchanged if it contains an operator or a negation, or starts the text.
        """
        kinds = {_get_token_kind(token) for token in _TOKEN.finditer(match[1])}
        has_operator = kinds & set("udUDXZI") or ("V" in kinds and kinds & set("gGlLnRB"))
        if has_operator or _NEGATION.search(match[1]) or match.start() == 0:
            return match[0]
        remarks.append(match[1])
        return " "

    expression = _REMARK.sub(remove_remark, _OTHER_PRODUCT.sub(" ", text))
    return expression, tuple(remarks)


def _get_token_kind(match: re.Match[str]) -> str:
    """Return the key of the `_TOKEN_PATTERNS` entry that produced `match`."""
    return _TOKEN_KINDS[(match.lastindex or 1) - 1]


def _tokenize_expression(text: str) -> list[_VersionToken]:
    """Split `text` into tokens, without filler words; raise `VersionSyntaxError` for an unexpected character."""
    tokens = []
    position = 0
    while position < len(text):
        branch = _RELEASE_TRAIN.match(text, position + (text[position] in "vV"))
        if branch and int(branch["train"]) > int(branch["major"]) + 1:  # v2.7.1-26.1.0 is a branch, not a range
            tokens.append(_VersionToken("V", text[position : branch.end()]))
            position = branch.end()
            continue
        if not (match := _TOKEN.match(text, position)):
            raise VersionSyntaxError(f"unexpected {text[position : position + 20]!r}")
        if (kind := _get_token_kind(match)) != "_":
            tokens.append(_VersionToken(kind, _normalize_branch(match[0]) if kind == "V" else match[0]))
        position = match.end()
    return _attach_modifiers(tokens)


def _normalize_branch(name: str) -> str:
    """Return `master` for a non-ASCII `name` (its Chinese aliases), `master` or `main` in lower case, else `name`."""
    if not name.isascii():
        return "master"
    return name.lower() if name.lower() in DEVELOPMENT_BRANCHES else name


def _attach_modifiers(tokens: list[_VersionToken]) -> list[_VersionToken]:
    """Fold `(含)` and `(不含)` into the preceding version, and remove the parentheses of `(or later)`.

    A modifier sets `is_inclusive` of that version in `tokens`, in place. Returns a new list without the consumed
    tokens.
    """
    kinds = "".join(token.kind for token in tokens)
    postfix_bounds = re.finditer(r"\([uUdD]\)", kinds)
    removed_indices = {index for match in postfix_bounds for index in (match.start(), match.end() - 1)}
    for match in _BOUND_MODIFIER.finditer(kinds):
        if (index := kinds.rfind("V", 0, match.start())) >= 0:
            tokens[index] = tokens[index]._replace(is_inclusive=match[0] == "(I)")
            removed_indices.update(range(*match.span()))
    return [token for index, token in enumerate(tokens) if index not in removed_indices]


def _parse_terms(tokens: list[_VersionToken]) -> tuple[tuple[VersionTerm, ...], tuple[VersionTerm, ...]]:
    """Return the included and the excluded terms of `tokens`; raise `VersionSyntaxError` for a missing version."""
    kinds = "".join(token.kind for token in tokens)
    included: list[VersionTerm] = []
    excluded: list[VersionTerm] = []
    is_excluding = False
    clause_start = comma_index = position = 0  # the first two are indices into `included`
    while position < len(kinds):
        if term := _TERM.match(kinds, position):
            is_excluded = is_excluding or term[0][0] == "n"
            (excluded if is_excluded else included).append(_build_term(tokens[position : term.end()], term))
            position = term.end()
            continue
        kind = kinds[position]
        position += 1
        if kind == "X" and _TERM.match(kinds, position + kinds.startswith("(", position)):
            is_excluding = True
        elif kind in "XZ" and not is_excluding:  # postfix: `2.13 除外`
            clause_terms = enumerate(included[clause_start:-1], clause_start)
            range_ends = (index + 1 for index, item in clause_terms if isinstance(item, VersionRange))
            start = max(range_ends, default=comma_index)
            if start >= len(included):
                raise VersionSyntaxError(f"{tokens[position - 1].text!r} has no version")
            excluded += included[start:]
            del included[start:]
        elif kind in "XZI;)":
            is_excluding = False
        elif kind not in ",&(":
            raise VersionSyntaxError(f"{tokens[position - 1].text!r} has no version")
        if kind in "(;":
            clause_start = len(included)
        if kind in "(;" or (kind == "," and kinds.count("(", 0, position) == kinds.count(")", 0, position)):
            comma_index = len(included)
    excluded += (token.text for token in tokens if token.is_inclusive is False)
    if not (included or excluded):
        raise VersionSyntaxError("it names no version")
    if any(isinstance(term, VersionRange) and term != VersionRange() for term in included):
        included = [term for term in included if term != VersionRange()]  # `all versions from 2.9`
    return _intersect_bounds(included), _intersect_bounds(excluded)


def _build_term(tokens: list[_VersionToken], match: re.Match[str]) -> VersionTerm:
    """Build the version name or range for `tokens`, whose kinds `_TERM` matched as `match`.

    `all` gives the unbounded range, and a series such as `2.x` a range. Any other single version or word, negated or
    not, gives its text. The remaining forms give a closed or half-open range.
    """
    kinds = match[0]
    if kinds == "A":
        return VersionRange()
    if kinds in ("V", "nV") and re.fullmatch(_SERIES, tokens[-1].text):
        series = VersionBound(parse_release_key(tokens[-1].text))
        return VersionRange(series, series)
    if kinds in ("V", "W", "nV"):
        return tokens[-1].text
    is_lower_inclusive = not re.search("[GU]|VL[lL]", kinds)
    is_upper_inclusive = not re.search("D|LV", kinds)
    versions = [token for token in tokens if token.kind == "V"]
    lower, upper = _build_bound(versions[0], is_lower_inclusive), _build_bound(versions[-1], is_upper_inclusive)
    if match["closed"]:
        return VersionRange(lower, upper)
    if kinds == "cV":
        return VersionRange(lower, VersionBound(lower.release[:-1]))
    if kinds == "gVU":  # `从 2.9 之后` starts at 2.9
        return VersionRange(lower._replace(is_inclusive=True))
    return VersionRange(None, upper) if kinds[0] in "lLR" or kinds[-1] in "dD" else VersionRange(lower)


def _build_bound(token: _VersionToken, is_inclusive: bool) -> VersionBound:
    """Build the bound at the version `token`. A modifier such as `(含)` makes it inclusive despite `is_inclusive`."""
    return VersionBound(parse_release_key(token.text), is_inclusive or bool(token.is_inclusive))


def parse_release_key(name: str) -> tuple[float, ...]:
    """Return the `Release` of `name`, extended by the forms that only selectors have.

    `2.x` gives `(2,)`, a `release/` prefix is ignored, and a development branch sorts after every release. The key is
    empty for any other branch.
    """
    if major := re.fullmatch(r"v?(\d{1,4})\.[xX*]", name):
        return (int(major[1]),)
    return (math.inf,) if name in DEVELOPMENT_BRANCHES else Release.from_version(name.removeprefix("release/"))


def _intersect_bounds(terms: list[VersionTerm]) -> tuple[VersionTerm, ...]:
    """Merge adjacent half-open ranges that overlap, as in `>=2.7.1, <2.13`."""
    merged: list[VersionTerm] = []
    for term in terms:
        if merged and (intersection := intersect_half_open_ranges(merged[-1], term)):
            merged[-1] = intersection
        else:
            merged.append(term)
    return tuple(merged)


def intersect_half_open_ranges(first: VersionTerm, second: VersionTerm) -> VersionRange | None:
    """Return the closed range that a lower-bounded and an upper-bounded range form, in either order.

    Returns None for any other pair of terms, and for ranges that do not overlap.
    """
    if isinstance(first, VersionRange) and isinstance(second, VersionRange):
        for low, high in ((first, second), (second, first)):
            if low.lower and high.upper and not (low.upper or high.lower):
                is_overlapping = low.lower.release[: len(high.upper.release)] <= high.upper.release
                return replace(low, upper=high.upper) if is_overlapping else None
    return None
