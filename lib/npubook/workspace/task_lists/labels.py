"""Classification of column titles, line labels and YAML keys, in Chinese and English."""

import re
from enum import Enum, auto
from functools import lru_cache

MAX_LABEL_LENGTH = 80


class FieldLabel(Enum):
    """The kind of value that a title introduces."""

    API = auto()
    GENERIC_NAME = auto()
    """A title such as `Name`, which heads APIs only if no column is labelled `API`."""
    VERSION = auto()
    POSSIBLE_VERSION = auto()
    """A title such as `PyTorch`, which heads versions only if its values parse as versions."""
    EXCLUDED_VERSION = auto()


VERSION_LABELS = (FieldLabel.VERSION, FieldLabel.POSSIBLE_VERSION, FieldLabel.EXCLUDED_VERSION)

_QUALIFIERS = (
    r"(?:pytorch|torch|pta|pr|git|框架|原生|社区|上游|适用|目标|适配|涉及|覆盖|支持|验证|测试|合入|提交|补齐|补充|代码|对应|所属"
    r"|相关|影响|基线|任务|发布|需要|所需|需|待|本|的|target(?:ed)?|supported|applicable|affected|required|tested|base"
    r"|release|merge|upstream|framework|task){0,5}"
)
_VERSION_NOUN = r"(?:版本号?|分支|versions?|branch(?:es)?|ver)"
_VERSION_TITLE = (
    rf"(?:torchnpu)?{_QUALIFIERS}{_VERSION_NOUN}(?:(?:[/&和及或与]|and|or)?{_QUALIFIERS}{_VERSION_NOUN})?"
    r"(?:范围|列表|要求|名称?|信息|range|list|names?|to(?:test|cover|merge))?"
)
_NAME_SUFFIX = r"(?:名称?|全称|全名|列表|清单|路径|(?:full)?names?|list|path)?\d?"
_EXCLUSION = r"(?:排除|跳过|除外|不含|不包[含括]|不涉及|不适用|不支持|exclud(?:e|ed|ing)|except|skip(?:ped)?)"
_LABEL_PATTERNS = {
    FieldLabel.API: re.compile(rf"{_QUALIFIERS}(?:apis?(?:/?接口)?|接口(?:/?api)?){_NAME_SUFFIX}"),
    FieldLabel.GENERIC_NAME: re.compile(
        rf"{_QUALIFIERS}(?:算子|函数|方法|ops?|operators?|functions?|methods?|interfaces?){_NAME_SUFFIX}|名称|names?"
    ),
    FieldLabel.VERSION: re.compile(_VERSION_TITLE),
    FieldLabel.POSSIBLE_VERSION: re.compile(
        r"pytorch|torch|targets?|releases?|tags?|refs?|appliesto|适用于|适用范围|合入"
    ),
    FieldLabel.EXCLUDED_VERSION: re.compile(rf"{_EXCLUSION}(?:{_VERSION_TITLE})?"),
}
_IGNORED_TEXT = re.compile(r"\([^()]*\)|[\s:#*`_.\[\]【】\"'-]")


def classify_label(text: str) -> FieldLabel | None:
    """Return the kind of value that the normalized title `text` introduces, or None if it is not a known title."""
    return _classify_short_label(text) if len(text) <= MAX_LABEL_LENGTH else None


@lru_cache(maxsize=1024)
def _classify_short_label(text: str) -> FieldLabel | None:
    """Classify `text` for `classify_label`, which keeps long texts out of this function's cache."""
    if re.search(r"[A-Za-z]\.[A-Za-z_]", text.partition("(")[0]):
        return None  # torch.version is an API name
    title = _IGNORED_TEXT.sub("", text).lower()
    return next((label for label, pattern in _LABEL_PATTERNS.items() if pattern.fullmatch(title)), None)
