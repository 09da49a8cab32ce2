"""Markdown escaping, checked with a CommonMark parser."""

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from npubook.report import markdown

MARKUP_TEXTS = st.text("ab_ *`<>[]()|\\&#!-\n中", min_size=1, max_size=20).filter(str.strip)
MARKDOWN_PARSER = MarkdownIt("commonmark")


@given(MARKUP_TEXTS)
def test_format_code_preserves_special_characters(text):
    (token,) = MARKDOWN_PARSER.parseInline(markdown.format_code(text))[0].children
    assert token.type == "code_inline"
    assert token.content.split() == text.split()
    (block,) = MARKDOWN_PARSER.parse(markdown.normalize_spacing(markdown.format_code_block(text)))
    assert block.content.rstrip() == text.rstrip()


@given(MARKUP_TEXTS)
def test_escape_text_produces_no_markup(text):
    assert {token.type for token in MARKDOWN_PARSER.parseInline(markdown.escape_text(text))[0].children} <= {
        "text",
        "code_inline",
    }


def test_format_code_keeps_spaces_of_a_literal():
    assert markdown.format_code(" f('a  b',\n    1) ") == "`f('a  b', 1)`"
