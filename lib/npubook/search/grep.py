"""Runs the three `git grep` searches that the programme prescribes, and records them as repeatable commands."""

import shlex

from npubook.errors import NpubookError
from npubook.model.names import ApiName
from npubook.model.search import GrepQuery
from npubook.model.source import SourceAnalysis
from npubook.source.symbol_index import get_module_name
from npubook.workspace import git
from npubook.workspace.trees import Tree


def build_grep_patterns(api: str, source: SourceAnalysis) -> list[list[str]]:
    """Return the fixed strings of each search: the class or qualified name, the usage, and the module's import."""
    parent, name = ApiName(api).parent, ApiName(api).short_name
    is_member = source.kind in ("method", "property") or parent.short_name[:1].isupper()
    module: str = parent.parent if is_member else parent
    if (path := (source.inherited_by or source.defined_in or source).file) and path.endswith(".py"):
        module = get_module_name(path)
    usage = parent.short_name if name == "__init__" else f".{name}" if is_member else name
    return [
        [parent.short_name if is_member else api.removeprefix("torch.") if parent != "torch" else api],
        [f"{usage}(", f"{usage} ("] if source.kind in ("method", "function") else [usage],
        [f"from {module} import"],
    ]


def run_grep_queries(test_tree: Tree, api: str, source: SourceAnalysis) -> tuple[GrepQuery, ...]:
    """Run each search for `api` in `test_tree`, and return its command, exit code and number of matching lines.

    Raises:
        NpubookError: `git grep` failed in a tree that is not a git commit. For a commit, the exit code is recorded.
    """
    queries = []
    for patterns in map(tuple, build_grep_patterns(api, source)):
        arguments = test_tree.build_grep_arguments(patterns)
        result = git.run_command(test_tree.root, *arguments)
        if result.returncode > 1 and test_tree.origin.kind != "git":
            raise NpubookError(f"git grep failed in {test_tree.root}: {git.get_error_message(result)}")
        command = shlex.join(["git", *arguments])
        hit_count = result.stdout.count(b"\n")
        queries.append(GrepQuery(command=command, exit_code=result.returncode, hits=hit_count, patterns=patterns))
    return tuple(queries)
