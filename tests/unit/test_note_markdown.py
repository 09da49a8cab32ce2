"""The Markdown of notes, checked with a parser that allows raw HTML and any link, as a code host may."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from npubook.report.markdown import escape_cell, normalize_spacing
from npubook.report.note_markdown import format_note, format_note_line

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PARSER.validateLink = lambda url: True
FRAGMENTS = [
    *(
        "a",
        "中",
        " ",
        "    ",
        "\n",
        "\n\n",
        "`",
        "``",
        "```",
        "~~~",
        "*",
        "**",
        "_",
        "\\",
        "|",
        "!",
        "[",
        "]",
        "(",
        ")",
    ),
    *("# ", "- ", "1. ", "> ", "===", "---", "|-|", "<b>", "<!--", "&#10;", "&#35; ", "&lt;", "[x]: ", "[x]"),
    *("![i](https://a.example/i.png)", "[j](javascript:alert(1))", "<javascript:x>", "https://a.example/?a&b"),
]
NOTES = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


def assert_only_safe_markup(tokens):
    for token in (child for block in tokens for child in (block, *(block.children or ()))):
        assert token.type not in ("html_block", "html_inline", "image", "hr")
        assert token.type != "link_open" or token.attrs["href"].startswith(("https://", "mailto:"))


@pytest.mark.parametrize(
    "text",
    [
        "返回 **非零** 元素的 *索引*，见 `a|b` 和 [文档](https://a.example/x_y?a=1&b=2)。",
        "Steps:\n\n1. one\n   - nested `x`\n   - ~~two~~\n2. three\n\nEnd",
        "3. loose\n\n   ```python\n   a = 1\n\n\n   b = '<b>'\n   ```\n\n4. last",
        "> quote\n>\n> - item",
        "| a | b |\n| :-- | --: |\n| `x\\|y` | 2 * 3 |",
        "see [the docs][1]\n\n[1]: https://a.example/",
        "    indented = code\n\n1.5 times a_b, hard  \nbreak",
    ],
)
def test_markdown_renders_as_written(text):
    assert PARSER.render(normalize_spacing(format_note(text))) == PARSER.render(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<img src=x> List<int>", "<p>&lt;img src=x&gt; List&lt;int&gt;</p>"),
        ("## 二、标题", "<p><strong>二、标题</strong></p>"),
        ("![plot](https://a.example/p.png)", '<p><a href="https://a.example/p.png">plot</a></p>'),
        ("[file](ftp://a.example/x)", "<p>file</p>"),
        ("见 https://a.example/_x_y。", '<p>见 <a href="https://a.example/_x_y">https://a.example/_x_y</a>。</p>'),
        ("```\nunclosed", "<pre><code>unclosed\n</code></pre>"),
    ],
)
def test_unsafe_markup_is_replaced(text, expected):
    assert PARSER.render(format_note(text)).strip() == expected


@settings(max_examples=200, derandomize=True)
@given(NOTES)
def test_note_does_not_change_enclosing_document(text):
    tokens = PARSER.parse(normalize_spacing(f"## A\n\nreason: {format_note(text)}\n\n## B\n\n[x]"))
    assert_only_safe_markup(tokens)
    assert [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"] == [
        "A",
        "B",
    ]
    assert [child.type for child in tokens[-2].children] == ["text"]


@settings(max_examples=100, derandomize=True)
@given(NOTES)
def test_note_line_stays_in_table_cell(text):
    tokens = PARSER.parse(f"| a | b |\n| - | - |\n| {escape_cell(format_note_line(text))} | last |")
    assert_only_safe_markup(tokens)
    assert [token.content for token in tokens if token.type == "inline"][3:] == ["last"]
