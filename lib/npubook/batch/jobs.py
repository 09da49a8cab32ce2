"""A notebook job, and the marker file that records whether it is up to date."""

import re
from dataclasses import dataclass
from pathlib import Path

from npubook.batch.fingerprints import hash_files
from npubook.deliver.edited_files import has_unread_edit
from npubook.deliver.pins import release_pins
from npubook.deliver.pull_requests import DOCS_DIFF_FILE
from npubook.model.record import Record
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import compute_digest, write_file_atomically


@dataclass(frozen=True)
class NotebookJob:
    """One notebook to execute: the investigation of `api` in `version` or, if `version` is None, the API's issue."""

    api: str
    version: str | None
    parameters: dict[str, str]
    outputs: OutputDirectory
    input_fingerprint: str
    """The fingerprint of the inputs other than the files in `input_paths`."""
    input_paths: tuple[Path, ...] = ()
    regenerate: bool = False
    is_prefetch: bool = False
    """Whether to only fill the cache with the analysis and the search, while the notebook waits for another version."""

    @property
    def notebook_path(self) -> Path:
        """Return the path of the executed notebook in the output directory."""
        return self.outputs.get_notebook_path(self.api, self.version)

    @property
    def draft_path(self) -> Path:
        """The temporary notebook, which papermill overwrites after each cell."""
        return self.notebook_path.with_name(f".running-{self.notebook_path.name}")

    @property
    def record(self) -> Record | None:
        """The stored record; None for an issue job, or if there is none yet."""
        return self.outputs.load_record(self.api, self.version) if self.version else None

    @property
    def _done_marker_path(self) -> Path:
        """Return the path of the `.done` file next to the notebook, which `mark_done` writes."""
        return self.notebook_path.with_name(".done")

    def compute_fingerprint(self) -> str:
        """Return the digest of the job's inputs and parameters; for an issue, also of the records and edited texts."""
        directory = self.notebook_path.parent
        paths = list(self.input_paths)
        if not self.version:
            texts = (directory / "issue.md", directory / DOCS_DIFF_FILE, *sorted(directory.glob("pr/*.md")))
            paths += sorted(directory.glob("*/record.json"))
            paths += filter(self.outputs.is_edited, texts)  # the issue page shows edited texts
        parameters = {key: value for key, value in self.parameters.items() if key not in ("out", "adapt")}
        return compute_digest(repr((self.input_fingerprint, parameters, hash_files(*paths))))

    def _hash_evidence(self) -> str:
        """Return a digest of the stored record's checks and runs, and of whether a delivered file has an unread edit.

        Return `-` if the job has no record.
        """
        if (record := self.record) is None:
            return "-"
        evidence = record.model_dump_json(include={"checks", "runs"})
        return compute_digest(evidence + str(has_unread_edit(record, self.outputs)))

    def has_outdated_tests(self) -> bool:
        """Return whether the job regenerates its tests, or the author's tests are newer than its record."""
        record_path = self.notebook_path.with_name("record.json")
        record_time = record_path.stat().st_mtime if record_path.exists() else 0
        return self.regenerate or any(
            path.suffix == ".py" and path.exists() and path.stat().st_mtime > record_time for path in self.input_paths
        )

    def mark_done(self, fingerprint: str) -> None:
        """Write the done marker for the input `fingerprint`.

        The marker lists the output files, so that deleting one makes the job run again.
        """
        directory = self.notebook_path.parent
        paths = directory.rglob("*") if self.version else (*directory.glob("*"), *directory.glob("pr/*"))
        output_names = (path.relative_to(directory).as_posix() for path in paths if path.is_file())
        output_names = (name for name in output_names if not re.search(r"(^|/)\.|^workbook\.", name))
        write_file_atomically(self._done_marker_path, "\n".join([fingerprint + self._hash_evidence(), *output_names]))

    def is_done(self) -> bool:
        """Return whether the job can be skipped: its marker matches the current inputs, and its outputs exist.

        A job with `regenerate` or an `adapt` parameter is never done.
        """
        if self.parameters.get("adapt") or self.regenerate or not self._done_marker_path.exists():
            return False
        fingerprint, *output_names = self._done_marker_path.read_text(encoding="utf-8").split("\n")
        is_unchanged = fingerprint == self.compute_fingerprint() + self._hash_evidence()
        return is_unchanged and all((self.notebook_path.parent / name).exists() for name in output_names)

    def reset_outputs(self) -> None:
        """Invalidate the previous result, so that an interrupted run does not appear successful.

        It removes the done marker, and marks the record unfinished or removes the generated issue.
        With `regenerate`, also release the pinned files.
        """
        self.notebook_path.parent.mkdir(parents=True, exist_ok=True)
        self._done_marker_path.unlink(missing_ok=True)
        self.draft_path.unlink(missing_ok=True)
        if self.version:
            self.save_unfinished("the run was interrupted")
            if self.regenerate and (record := self.record):
                self.outputs.save_record(release_pins(record, self.outputs))
        else:
            self.outputs.remove_generated(self.outputs.get_issue_path(self.api))

    def save_unfinished(self, error: str) -> None:
        """Save the version's record as unfinished with the message `error`, creating the record if necessary."""
        assert self.version
        # The previous results are kept, since they contain the runs and the files that those pin.
        record = self.record or Record(api=self.api, asked=self.parameters["api"], version=self.version)
        self.outputs.save_record(record.copy_with(finished=False, error=error))
