"""Loading and applying the gettext catalogs. Message IDs are the Chinese text, so Chinese needs no catalog."""

import functools
from pathlib import Path
from typing import Any

import yaml

from npubook.report.markdown import PROTECTED_SPACE

TEMPLATES = Path(__file__).with_name("templates")
SOURCE_LANGUAGE = "zh"
LANGUAGES = (SOURCE_LANGUAGE, "en")


@functools.cache
def load_catalog(lang: str) -> dict[tuple[str | None, str], str]:
    """Return the cached translations into `lang` by `(msgctxt, msgid)`; empty for the source language, Chinese."""
    if lang == SOURCE_LANGUAGE:
        return {}
    from babel.messages.pofile import read_po

    with (TEMPLATES / "locale" / lang / "LC_MESSAGES" / "messages.po").open("rb") as file:
        catalog = read_po(file, abort_invalid=True)
    return {(entry.context, str(entry.id)): str(entry.string) for entry in catalog if entry.id and entry.string}


def translate_message(lang: str, context: str | None, message: str) -> str:
    """Return `message` in `lang`, or untranslated if the catalog lacks it. `context` is the gettext `msgctxt`.

    `PROTECTED_SPACE` is appended to a result that ends with a period.
    """
    text = load_catalog(lang).get((context, message), message)
    # Templates concatenate sentences without a space, as Chinese does. `normalize_spacing` turns the marker into one.
    return text + PROTECTED_SPACE if text.endswith(".") else text


@functools.cache
def load_labels(lang: str) -> dict[str, dict[Any, str]]:
    """Return the labels of `words/*.yaml` in `lang`, by vocabulary and value. The vocabulary is the `msgctxt`."""
    return {
        vocabulary: {value: translate_message(lang, vocabulary, label) for value, label in labels.items()}
        for path in (TEMPLATES / "words").glob("*.yaml")
        for vocabulary, labels in yaml.load(path.read_bytes(), yaml.CSafeLoader).items()
    }
