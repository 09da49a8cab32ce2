"""The public class `Issue`, which `issue.ipynb` uses to export the records of one API."""

import functools
from pathlib import Path

from npubook.deliver.docs_edits import DocsEdits, build_docs_edits
from npubook.deliver.edited_files import read_delivered_file
from npubook.deliver.pull_request_template import load_pull_request_template
from npubook.deliver.pull_requests import DOCS_DIFF_FILE, collect_changes
from npubook.errors import NpubookError
from npubook.report.bug_report import render_bug_report
from npubook.report.i18n import LANGUAGES
from npubook.report.issue import render_issue
from npubook.report.pull_request import render_pull_request
from npubook.report.templating import Renderer
from npubook.storage.output_directory import PULL_REQUEST_DIRECTORY, OutputDirectory
from npubook.verify.records import load_current_records
from npubook.workflow.context import BatchContext
from npubook.workflow.investigation import validate_string_parameters


class Issue:
    """The issue, pull requests and docs diff of one API, generated from its saved records of all versions.

    Args:
        api: The API name, such as `torch.Tensor.indices`.
        config: The workspace file, or None for the default one.
        out: The output directory that contains the records.
        lang: The language of the generated text, `zh` or `en`.

    Raises:
        NpubookError: If `lang` is not supported, or `out` contains no record of `api`.
    """

    def __init__(
        self, api: str, config: Path | str | None = None, out: Path | str = "outputs", lang: str = "zh"
    ) -> None:
        """Validate the arguments, which the class describes, and load the current records of `api` from `out`."""
        validate_string_parameters(api=api)
        if lang not in LANGUAGES:
            raise NpubookError(f"lang {lang!r} is not one of {', '.join(LANGUAGES)}")
        self.lang = lang
        self._context = BatchContext.open_workspace(config)
        self.workspace = self._context.workspace
        self.api = self._context.resolve_api_name(api)
        self.outputs = OutputDirectory(out)
        self.path = self.outputs.get_issue_path(self.api)
        self.records = load_current_records(self.api, self.workspace, self.outputs)
        if not self.records:
            raise NpubookError(f"{self.outputs.root} holds no record of {self.api}; investigate it first")
        self._finished_records = [record for record in self.records if record.finished]
        self._api_directory = self.outputs.get_directory(self.api)

    @functools.cached_property
    def docs_edits(self) -> DocsEdits | None:
        """The proposed edits to the support docs. None if there are no support docs or no record is finished."""
        docs = self._context.support_docs
        return build_docs_edits(self._finished_records, docs) if docs and self._finished_records else None

    @property
    def pull_requests(self) -> dict[str, str]:
        """The text of each pull request, including the author's edits, by its path relative to the output directory."""
        texts = {}
        for path, generated_text in self._generated_pull_requests.items():
            edited_text = read_delivered_file(path, generated_text) if self.outputs.is_edited(path) else None
            texts[self.outputs.get_relative_path(path)] = generated_text if edited_text is None else edited_text
        return texts

    @property
    def _docs_diff(self) -> str:
        """Return the diff of `docs_edits`, or an empty string if there are no edits."""
        return self.docs_edits.diff if self.docs_edits else ""

    @functools.cached_property
    def _generated_pull_requests(self) -> dict[Path, str]:
        """The generated text of each pull request, without the author's edits, by the path to write it to."""
        texts = {}
        for change in collect_changes(self._finished_records, self.outputs, self._docs_diff):
            template = load_pull_request_template(self.workspace.torch_npu_master, change.target_branch)
            texts[change.text_path] = render_pull_request(change, template, self.docs_edits, Renderer(self.lang))
        return texts

    def write(self) -> str:
        """Write `issue.md`, the pull requests, the docs diff and any bug report. Return the issue as edited.

        Unedited files that are no longer generated are removed.
        """
        diff = self._docs_diff
        self._replace_files(DOCS_DIFF_FILE, {self._api_directory / DOCS_DIFF_FILE: diff} if diff else {})
        self._replace_files(f"{PULL_REQUEST_DIRECTORY}/*.md", self._generated_pull_requests)
        report_path = self.outputs.get_bug_report_path(self.api)
        report = render_bug_report(self._finished_records, Renderer(self.lang))
        self._replace_files(report_path.name, {report_path: report} if report else {})
        text = render_issue(self.records, Renderer(self.lang), self.docs_edits)
        self.outputs.write_file(self.path, text)
        return read_delivered_file(self.path, text) or ""

    @property
    def edited_files(self) -> dict[str, str]:
        """The file name of each edited file's generated counterpart, by the edited path in the API's directory."""
        return {
            path.relative_to(self._api_directory).as_posix(): self.outputs.get_generated_path(path).name
            for path in filter(self.outputs.is_edited, self.outputs.list_files_with_alternative(self.api))
        }

    def _replace_files(self, pattern: str, texts: dict[Path, str]) -> None:
        """Write `texts`, and remove the API's other files that match the glob `pattern` unless they were edited."""
        for path in set(self._api_directory.glob(pattern)) - texts.keys():
            self.outputs.remove_generated(path)
        for path, text in texts.items():
            self.outputs.write_file(path, text)
