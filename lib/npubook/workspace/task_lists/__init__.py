"""Task lists: the APIs and versions in YAML, CSV, xlsx, or text pasted from an issue."""

from npubook.workspace.task_lists.model import ApiEntry, TaskList
from npubook.workspace.task_lists.reader import read_task_list
from npubook.workspace.task_lists.selection import resolve_selectors, select_versions

__all__ = ["ApiEntry", "TaskList", "read_task_list", "resolve_selectors", "select_versions"]
