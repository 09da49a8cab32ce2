"""The gettext catalog and the translated templates."""

import re

import pytest
from jinja2 import nodes

from npubook.report.i18n import load_catalog
from npubook.report.templating import TEMPLATES, Renderer, load_labels

CHINESE_PATTERN = re.compile("[\u3000-\u303f\u4e00-\u9fff\uff00-\uffef]")
PLACEHOLDER_PATTERN = re.compile(r"%\((\w+)\)s")
TRANSLATED_TEMPLATES = sorted(path.name for path in TEMPLATES.glob("*.md.j2") if path.name != "notebook.md.j2")
# Only notebooks and pages display these, apart from `section` and `box`, which match the repository's PR template.
UNTRANSLATED_VOCABULARIES = {"action", "verified", "related", "mark", "campaign", "column", "section", "box"}


def parse_template(name):
    """Return the syntax tree of the template `name`, and its gettext calls."""
    tree = Renderer().get_template(name).environment.parse((TEMPLATES / name).read_text(encoding="utf-8"))
    return tree, [call for call in tree.find_all(nodes.Call) if getattr(call.node, "name", "") in ("_", "pgettext")]


def extract_messages():
    """Yield `(msgctxt, msgid)` and the names of the keyword arguments for each use of a message."""
    for name in TRANSLATED_TEMPLATES:
        for call in parse_template(name)[1]:
            yield (None, *(argument.value for argument in call.args))[-2:], {keyword.key for keyword in call.kwargs}
    for vocabulary, labels in load_labels("zh").items():
        if vocabulary not in UNTRANSLATED_VOCABULARIES:
            yield from (((vocabulary, label), set()) for label in labels.values() if CHINESE_PATTERN.search(label))


def test_catalog_has_no_missing_or_unused_entry():
    assert set(load_catalog("en")) == {key for key, _ in extract_messages()}


def test_translations_are_english_and_use_exactly_the_arguments_passed():
    for (context, message), arguments in extract_messages():
        translation = load_catalog("en")[context, message]
        assert (
            set(PLACEHOLDER_PATTERN.findall(message)) <= set(PLACEHOLDER_PATTERN.findall(translation)) == arguments
        ), message
        assert not CHINESE_PATTERN.search(translation), message
        assert context in load_labels("zh") or "%" not in PLACEHOLDER_PATTERN.sub("", message + translation).replace(
            "%%", ""
        )


@pytest.mark.parametrize("name", TRANSLATED_TEMPLATES)
def test_translated_template_has_no_chinese_outside_messages(name):
    tree, calls = parse_template(name)
    for call in calls:
        call.args = []
    texts = [node.data for node in tree.find_all(nodes.TemplateData)]
    texts += [str(node.value) for node in tree.find_all(nodes.Const)]
    assert list(filter(CHINESE_PATTERN.search, texts)) == []


@pytest.mark.parametrize("lang", ["zh", "en"])
def test_every_template_compiles(lang):
    assert [Renderer(lang).get_template(path.name) for path in TEMPLATES.glob("*.j2")]
