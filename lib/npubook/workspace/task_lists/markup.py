"""Removal of Markdown, HTML and Unicode variants from the text of a cell or line."""

import html
import re
import unicodedata

_LINK_TARGET = re.compile(r"(?<=\])\([^\s()]*\)|https?://[\w.~:/?#@!$&+=%{}-]+", re.ASCII)
_HTML_ENTITY = re.compile(r"&#?\w{1,8};")
_CIRCLED_NUMBER = re.compile("[①-⒛]")
_LINE_BREAK = re.compile(r"(?i)<br ?/?>|</li>|</p>")
_DECORATION = re.compile(
    r"\x1b\[[\d;]*+m|"
    r"\*\*|\\(?=[_*~.|>\[\]()-])|</?(?:code|b|i|em|strong|ul|ol|li|p)>|[\u00ad\u200b-\u200f\u2060\ufeff\ufe0f\x1a]"
)
_HORIZONTAL_SPACE = re.compile(r"[^\S\n]+")
_LIST_MARKER = re.compile(
    r"(?:> |#+ ?)*(?P<bullet>(?:[-*+] |[-•·●○■□▪◆☐☑✓✔✅–—] ?|\[[ xX]?\] ?|\(?\d+[.)、](?!\d) ?|\d+[.、] )*)"
)


def normalize_text(text: str) -> str:
    """Return `text` in NFKC, without link targets, emphasis, escapes, invisible characters or repeated spaces."""
    if not text or (text.isascii() and text.isalnum()):
        return text
    text = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), _LINK_TARGET.sub("", text))
    text = _CIRCLED_NUMBER.sub(" • ", text)
    text = _DECORATION.sub("", _LINE_BREAK.sub("\n", unicodedata.normalize("NFKC", text)))
    return _HORIZONTAL_SPACE.sub(" ", text).strip()


def strip_list_marker(line: str) -> tuple[str, bool]:
    """Return a normalized line without its heading, quote or list marker, and whether it is a list item."""
    line = line.strip()
    marker = _LIST_MARKER.match(line)
    assert marker
    return line[marker.end() :], bool(marker["bullet"])
