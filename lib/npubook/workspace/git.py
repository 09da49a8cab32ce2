"""Wrappers of the git command. Network access is disabled unless a caller passes `online=True`."""

import os
import subprocess
from pathlib import Path

from npubook.errors import NpubookError

# A partial clone fetches missing blobs on demand; allowing no transport stops that.
OFFLINE_VARIABLES = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def build_environment(online: bool = False) -> dict[str, str]:
    """Return the environment variables for git: no inherited repository location, and no network unless `online`."""
    inherited = {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}
    return inherited if online else inherited | OFFLINE_VARIABLES


def run_command(
    directory: Path, *arguments: str, online: bool = False, stdin: bytes | None = None, index_file: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run git in `directory` and return the result with its captured output, whatever the exit code.

    `online` allows network access. `index_file` replaces the repository's own index. Raises `NpubookError` if git is
    not on PATH.
    """
    variables = build_environment(online) | ({"GIT_INDEX_FILE": str(index_file)} if index_file else {})
    try:
        command = ["git", "-C", str(directory), *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, env=variables, check=False)
    except FileNotFoundError as error:
        raise NpubookError("git is not on PATH; install it") from error


def get_output(directory: Path, *arguments: str, stdin: bytes = b"", index_file: Path | None = None) -> str:
    """Run git as `run_command` does and return its stripped stdout; raise `NpubookError` if it fails."""
    result = run_command(directory, *arguments, stdin=stdin, index_file=index_file)
    return check_result(result, f"git {arguments[0]} failed in {directory}").strip()


def check_result(result: subprocess.CompletedProcess[bytes], error_prefix: str) -> str:
    """Return the decoded stdout of `result`; if it failed, raise `NpubookError` with `error_prefix` and git's error."""
    if result.returncode:
        raise NpubookError(f"{error_prefix}: {get_error_message(result)}")
    return result.stdout.decode(errors="replace")


def is_repository(directory: Path) -> bool:
    """Return whether `directory` is the root of a clone, bare or not, and not merely inside one."""
    return (directory / ".git").exists() or ((directory / "HEAD").is_file() and (directory / "objects").is_dir())


def find_commit(repository: Path, ref: str) -> tuple[str, str] | None:
    """Return the name that resolves (`ref`, or else `origin/REF`) and its commit hash, or None if neither does.

    Raises `NpubookError` if git cannot read `repository`.
    """
    for candidate in (ref, f"origin/{ref}"):
        result = run_command(repository, "rev-parse", "-q", "--verify", "--end-of-options", f"{candidate}^{{commit}}")
        if result.returncode != 1:  # 1 means that `candidate` does not resolve
            return candidate, check_result(result, f"git cannot read {repository}").strip()
    return None


def find_branch(repository: Path, name: str) -> tuple[str, str] | None:
    """Return the short ref and the commit of the newest branch called `name`, local or on any remote, or None.

    A branch that another one contains is older. Among diverged branches, the remote `upstream` comes first, then other
    remotes, since a local branch may hold unpushed work; ties go to the later commit.
    """
    format_option = "--format=%(refname) %(objectname) %(committerdate:unix)"
    listing = run_command(repository, "for-each-ref", format_option, f"refs/heads/{name}", f"refs/remotes/*/{name}")
    rows = (line.split() for line in check_result(listing, f"git cannot read {repository}").splitlines())
    candidates = [(ref, commit, int(timestamp)) for ref, commit, timestamp in rows if ref.endswith(f"/{name}")]
    if not candidates:
        return None
    commits = {commit for _, commit, _ in candidates}
    if len(commits) > 1:
        independent_commits = run_command(repository, "merge-base", "--independent", *commits).stdout.decode().split()
        commits = set(independent_commits) or commits
    # In a shallow clone, history is truncated, so branches only appear to have diverged.
    is_diverged = len(commits) > 1 and get_output(repository, "rev-parse", "--is-shallow-repository") == "false"

    def rank_candidate(candidate: tuple[str, str, int]) -> tuple[object, ...]:
        """Return a key that prefers a commit that no other contains, then a remote if diverged, then a later date."""
        ref, commit, timestamp = candidate
        remote_rank = ref.startswith("refs/remotes/upstream/"), ref.startswith("refs/remotes/")
        return commit in commits, is_diverged and remote_rank, timestamp, len(commits) > 1 and remote_rank

    ref, commit, _ = max(candidates, key=rank_candidate)
    return ref.split("/", 2)[2], commit


def get_error_message(result: subprocess.CompletedProcess[bytes]) -> str:
    """Return the first `fatal` line of a failed command's stderr, or else its last line, or else the exit code."""
    lines = result.stderr.decode(errors="replace").strip().splitlines() or [f"exit code {result.returncode}"]
    return next((line for line in lines if line.startswith("fatal")), lines[-1])
