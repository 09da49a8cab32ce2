"""Rewriting the Markdown of a note so that it can be embedded in a document without changing the rest of it.

The text is parsed and serialized again. Lists, tables, quotes, code, emphasis and web links are kept. Raw HTML becomes
text, a heading becomes a bold paragraph, an image becomes a link, and a link with another scheme becomes its text.
"""

import functools
import re
import textwrap

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from npubook.report.markdown import PROTECTED_SPACE, escape_cell, format_code, format_code_block

_WEB_URL = re.compile(r"(?i)(https?://|mailto:)[^\s<>]+")
_BARE_URL = re.compile(r"(https?://[\w.~:/?#@!$&*+,;=%-]*[\w/#=])", re.ASCII)
_INLINE_SYNTAX = re.compile(r"[\\`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_])|!$")
_BLOCK_SYNTAX = re.compile(r"(?m)^[ \t]*(\d+(?=[.)](?:\s|$))|(?=[#+=:|-]))")
_BLOCK_START = re.compile(r"[-*] |\d+[.)] |```|[|>]")
_ALIGNMENT_MARKERS = {"text-align:left": ":--", "text-align:center": ":-:", "text-align:right": "--:"}


@functools.cache
def _create_parser() -> MarkdownIt:
    """Return a CommonMark parser with tables and strikethrough that reads HTML as text."""
    return MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).enable(["table", "strikethrough"])


def _parse_blocks(text: str) -> list[SyntaxTreeNode]:
    """Return the top-level blocks of the Markdown `text`, without thematic breaks."""
    root = SyntaxTreeNode(_create_parser().parse(textwrap.dedent(text.replace(PROTECTED_SPACE, ""))))
    return [block for block in root.children if block.type != "hr"]


def format_note(text: str) -> str:
    """Return the Markdown `text` in a form that can be embedded in a sentence, or indented in a list item.

    A blank line precedes and follows the result where it starts or ends with a block other than a paragraph.
    """
    blocks = _parse_blocks(text)
    padding = ["" if block.type == "paragraph" else "\n\n" for block in (*blocks[:1], *blocks[-1:])]
    return _format_blocks(blocks).join(padding)


def format_note_line(text: str) -> str:
    """Return the Markdown `text` as one line with only inline markup, for a table cell after `escape_cell`."""
    leaves = (node for block in _parse_blocks(text) for node in block.walk())
    parts = (
        _format_children(node) if node.type == "inline" else format_code(node.content)
        for node in leaves
        if node.type in ("inline", "fence", "code_block") and node.content.strip()
    )
    return _escape_block_syntax(" ".join(" ".join(parts).split()))


def starts_with_block(markdown: str) -> bool:
    """Return whether `markdown` starts with a list, code block, table or quote, which must begin on a new line."""
    return bool(_BLOCK_START.match(markdown))


def _format_blocks(blocks: list[SyntaxTreeNode], separator: str = "\n\n") -> str:
    """Return the Markdown of the non-empty `blocks`, joined by `separator`."""
    return separator.join(filter(None, map(_format_block, blocks)))


def _format_block(node: SyntaxTreeNode) -> str:
    """Return the Markdown of the block `node`; empty for a thematic break."""
    match node.type:
        case "paragraph":
            return _escape_block_syntax(_format_children(node.children[0]).strip())
        case "heading":
            title = " ".join(_format_children(node.children[0]).split())
            return f"**{title}**" if title and "**" not in title else _escape_block_syntax(title)
        case "fence" | "code_block":
            return format_code_block(node.content, re.sub(r"(?s)[^\w+-].*", "", node.info.strip()))
        case "blockquote":
            return "\n".join(f"> {line}".rstrip() for line in _format_blocks(node.children).split("\n"))
        case "bullet_list" | "ordered_list":
            return _format_list(node)
        case "table":
            return _format_table(node)
    return ""


def _format_list(node: SyntaxTreeNode) -> str:
    """Return the Markdown of the list `node`, with its numbering and its tight or loose spacing."""
    is_loose = any(block.type == "paragraph" and not block.hidden for item in node.children for block in item.children)
    separator, items = "\n\n" if is_loose else "\n", []
    for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
        marker = f"{number}{node.markup} " if node.type == "ordered_list" else "- "
        body = textwrap.indent(_format_blocks(item.children, separator), " " * len(marker))
        items.append(marker + body.lstrip())
    return separator.join(items)


def _format_table(node: SyntaxTreeNode) -> str:
    """Return the Markdown of the table `node`."""
    rows = [row.children for section in node.children for row in section.children]
    lines = [[escape_cell(_format_children(cell.children[0])) for cell in row] for row in rows]
    lines.insert(1, [_ALIGNMENT_MARKERS.get(str(cell.attrs.get("style")), "---") for cell in rows[0]])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escape_block_syntax(text: str) -> str:
    """Return `text` with a backslash before each character that could make one of its lines start a block."""
    return _BLOCK_SYNTAX.sub(r"\1\\", text)


def _format_children(node: SyntaxTreeNode, is_link_text: bool = False) -> str:
    """Return the Markdown of the inline children of `node`. With `is_link_text`, it contains no link."""
    return "".join(_format_inline(child, is_link_text) for child in node.children)


def _format_inline(node: SyntaxTreeNode, is_link_text: bool) -> str:
    """Return the Markdown of the inline `node`. With `is_link_text`, a link or URL is written as text."""
    match node.type:
        case "softbreak":
            return "\n"
        case "hardbreak":
            return "  \n"
        case "code_inline":
            return format_code(node.content) if node.content.strip() else " "
        case "em" | "strong" | "s":
            return f"{node.markup}{_format_children(node, is_link_text)}{node.markup}"
        case "link" | "image":
            url, label = str(node.attrs.get("href") or node.attrs.get("src")), _format_children(node, True)
            if is_link_text or not _WEB_URL.fullmatch(url):
                return label
            return f"<{url}>" if node.markup == "autolink" or not label else f"[{label}]({_escape_url(url)})"
    text = re.sub(r"[^\S ]", lambda match: " " if match[0].isascii() else match[0], node.content)
    parts = [text] if is_link_text else _BARE_URL.split(text)
    return "".join(
        f"<{part}>" if index % 2 else _INLINE_SYNTAX.sub(r"\\\g<0>", part) for index, part in enumerate(parts)
    )


def _escape_url(url: str) -> str:
    """Return the normalized `url` with its parentheses percent-encoded, as the destination of an inline link."""
    return url.replace("(", "%28").replace(")", "%29")
