"""The Jinja environment and its filters."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from npubook.execution.packages import find_missing_package, format_install_command
from npubook.forecast.disagreements import list_disagreements
from npubook.model.names import NPU_PREFIX_PATTERN, ApiName, encode_version_directory
from npubook.model.npu_findings import group_refused_dtypes, list_wrong_results
from npubook.model.record import Record
from npubook.model.support import assess_npu_support
from npubook.patching.siblings import list_sibling_tests
from npubook.report import cited_sites, cited_tests, evidence, forecast_groups, markdown, note_markdown, verification
from npubook.report.descriptions.filters import build_description_filters
from npubook.report.i18n import SOURCE_LANGUAGE, TEMPLATES, load_labels, translate_message
from npubook.report.todo import list_open_items, list_todo_items
from npubook.search.gaps import list_all_sites
from npubook.source.version_diff import compute_version_diffs
from npubook.storage.cache.keys import TemplateKey
from npubook.storage.cache.store import load_entry, save_entry


@dataclass(frozen=True)
class Renderer:
    """Access to the templates and labels in the language `lang`. Equal instances share one Jinja environment."""

    lang: str = SOURCE_LANGUAGE

    def get_template(self, name: str) -> jinja2.Template:
        """Return the compiled template with the file name `name`, such as `issue.md.j2`."""
        return _create_environment(self).get_template(name)

    def get_macros(self, name: str) -> Any:
        """Return the module of the template `<name>.md.j2`, whose attributes are its callable macros."""
        return self.get_template(f"{name}.md.j2").module

    def get_label(self, value: object, vocabulary: str) -> str:
        """Return the label of `value` in the table `vocabulary` of `words/*.yaml`, or `str(value)` if it has none."""
        return load_labels(self.lang)[vocabulary].get(value, str(value))

    def join_items(self, items: Iterable[str]) -> str:
        """Join `items` with the list separator of the language."""
        return self.get_label("comma", "punctuation").join(items)

    def join_versions(self, records: Iterable[Record]) -> str:
        """Join the Markdown-escaped version names of `records` with the list separator of the language."""
        return self.join_items(markdown.escape_text(record.version) for record in records)


@dataclass
class _BytecodeCache(jinja2.BytecodeCache):
    """Stores compiled templates in npubook's disk cache."""

    lang: str  # part of the key, because Jinja evaluates filters on constants at compile time

    def load_bytecode(self, bucket: Bucket) -> None:
        """Load the bytecode cached for `lang` and the key and checksum of `bucket`; a cache miss resets `bucket`."""
        bucket.bytecode_from_string(load_entry(TemplateKey(f"{self.lang}/{bucket.key}", bucket.checksum)) or b"")

    def dump_bytecode(self, bucket: Bucket) -> None:
        """Save the bytecode of `bucket` in the disk cache, under `lang` and its key and checksum."""
        save_entry(TemplateKey(f"{self.lang}/{bucket.key}", bucket.checksum), bucket.bytecode_to_string())


@functools.cache
def _create_environment(renderer: Renderer) -> jinja2.Environment:
    """Create the Jinja environment, with its filters and translations, once for each language of `renderer`."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (TEMPLATES / name).read_text(encoding="utf-8")),
        extensions=["jinja2.ext.i18n"],
        bytecode_cache=_BytecodeCache(renderer.lang),
        autoescape=jinja2.select_autoescape(["html.j2"], default_for_string=False),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    pgettext = functools.partial(translate_message, renderer.lang)
    environment.install_gettext_callables(  # type: ignore[attr-defined]
        gettext=functools.partial(pgettext, None), ngettext=None, pgettext=pgettext, newstyle=True
    )
    environment.globals["labels"] = load_labels(renderer.lang)
    environment.tests["has_npu_runs"] = lambda record: bool(assess_npu_support(record))
    environment.tests["is_foreign_name"] = lambda name: name.startswith(("builtins.object.", "test."))
    environment.tests["is_private_member"] = lambda name: name.removeprefix("self.").startswith("_")
    environment.tests["is_owner_unmentioned"] = cited_tests.is_owner_unmentioned
    environment.tests["is_loop_header"] = lambda code: code.startswith("for ")
    environment.filters |= {
        "code": markdown.format_code,
        "code_block": markdown.format_code_block,
        "escape_markdown": markdown.escape_text,
        "escape_cell": markdown.escape_cell,
        "format_line_range": markdown.format_line_range,
        "truncate_lines": markdown.truncate_listing,
        "shorten_source": markdown.abridge_source,
        "list_todo_items": list_todo_items,
        "list_open_items": list_open_items,
        "note_markdown": note_markdown.format_note,
        "note_line": note_markdown.format_note_line,
        "compare_versions": compute_version_diffs,
        "assess_npu_support": assess_npu_support,
        "group_refused_dtypes": group_refused_dtypes,
        "list_wrong_results": list_wrong_results,
        "find_missing_package": find_missing_package,
        "to_install_command": format_install_command,
        "is_npu_form": lambda name: bool(NPU_PREFIX_PATTERN.search(name)),
        "to_short_name": lambda name: ApiName(name).short_name,
        "join_code": lambda names: renderer.join_items(map(markdown.format_code, names)),
        "join_versions": renderer.join_versions,
        "to_label": renderer.get_label,
        "to_labels": lambda values, vocabulary: [renderer.get_label(value, vocabulary) for value in values],
        "pad_latin": lambda text: re.sub("^(?=[A-Za-z`])", " ", text) if renderer.lang == "zh" else text,
        "to_version_directory": encode_version_directory,
        "list_disagreements": list_disagreements,
        "group_verdicts": forecast_groups.group_verdicts,
        "group_reasons": forecast_groups.group_reasons,
        "group_limits": forecast_groups.group_limits,
        "group_cpu_paths": forecast_groups.group_cpu_paths,
        "format_citation": forecast_groups.format_citation,
        "pad_end": lambda text: re.sub("(?<=[A-Za-z0-9`])$", " ", text) if renderer.lang == "zh" else text,
        "list_search_queries": cited_tests.list_search_queries,
        "list_cited_indirect_usages": cited_tests.list_cited_indirect_usages,
        "build_site_breakdown": cited_sites.build_site_breakdown,
        "select_cited_scenarios": cited_tests.select_cited_scenarios,
        "list_sibling_tests": list_sibling_tests,
        "list_pending_commands": verification.list_pending_commands,
        "list_uncited_test_paths": cited_tests.list_uncited_test_paths,
        "list_test_sites": cited_tests.list_test_sites,
        "find_host_skip_reason": verification.find_host_skip_reason,
        "list_skipped_libraries": verification.list_skipped_libraries,
        "find_rejected_test": cited_tests.find_rejected_test,
        "list_related_targets": cited_sites.list_related_targets,
        "list_cited_tests": cited_tests.list_cited_tests,
        "list_branch_conditions": cited_tests.list_branch_conditions,
        "list_relevant_scenarios": cited_tests.list_relevant_scenarios,
        "list_cited_findings": evidence.list_cited_findings,
        "reads_only_metadata": evidence.reads_only_metadata,
        "list_declared_device_types": evidence.list_declared_device_types,
        "list_cited_operators": evidence.list_cited_operators,
        "list_confusable_namesakes": evidence.list_confusable_namesakes,
        "list_npu_runs": verification.list_npu_runs,
        "list_required_subjects": verification.list_required_subjects,
        "build_run_command": verification.build_run_command,
        "strip_file_header": verification.strip_file_header,
        "list_sites": list_all_sites,
    }
    environment.filters |= build_description_filters(load_labels(renderer.lang))
    return environment
