"""The author's notes as a record stores them."""

from typing import Literal

from npubook.model.base import FrozenModel

NoteKind = Literal[
    "description", "site", "scenario", "decision", "task", "issue", "bug", "drop", "drop_dtype", "dismiss"
]


class AppliedNote(FrozenModel):
    """One of the author's notes, with its state in one version."""

    kind: NoteKind
    """What the note states.

    - `description`: a description of the API.
    - `site`: a verdict on a call site.
    - `scenario`: a test scenario.
    - `decision`: the outcome of the plan.
    - `task`: the URL of the task.
    - `issue`: the URL of the issue.
    - `bug`: the URL of a filed bug report.
    - `drop`: a generated test, or a case of an operator file, to leave out.
    - `drop_dtype`: a dtype to leave out of an operator file.
    - `dismiss`: a kind of advice that is no longer to be listed.
    """
    subject: str
    """The description, the site's `file:line`, the scenario, the outcome, the URL or the name, according to `kind`."""
    verdict: str = ""
    """`accepted` or `excluded` for a `site` note, otherwise empty."""
    reason: str = ""
    """The author's reason."""
    state: Literal["current", "stale", "contradicted", "unmatched", "pending"] = "current"
    """Whether the note applies. Only a current note counts.

    - `current`: the evidence for which it was written is unchanged.
    - `stale`: that evidence has changed or was not found.
    - `contradicted`: the note conflicts with an observation, or cannot be carried out.
    - `unmatched`: the generated file has no test, case or dtype of the name to drop.
    - `pending`: the file that the author has edited still has the test, case or dtype to drop.
    """
    difference: str = ""
    """For a stale note, the diff from the evidence for which it was written to the current evidence."""
    id: str = ""
    """The ID by which `npubook note` lists, confirms and removes the note; empty in a record of an earlier release."""
    failed_on_npu: bool = False
    """Whether the test, case or dtype that the note drops has failed on an NPU, other than by a refused dtype."""
