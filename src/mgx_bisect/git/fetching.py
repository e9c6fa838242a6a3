"""Gets a commit that a user's clone lacks. It adds objects, and changes no ref and no file."""

from contextlib import suppress

from mgx_bisect.git.command import GitError, as_text
from mgx_bisect.git.repository import Repository
from mgx_bisect.text import first_error

_OBJECTS_ONLY = (
    *("fetch", "--quiet", "--stdin", "--refmap=", "--no-tags", "--no-prune"),
    *("--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc"),
)


def remotes(repository: Repository) -> list[str]:
    """The likeliest to be the project's own come first."""
    names = as_text(repository.run("remote")).split()
    return sorted(names, key=lambda name: (name != "upstream", name != "origin"))


def fetch_commit(repository: Repository, sha: str) -> list[str]:
    """Returns nothing once a remote has given it, and else a sentence on each remote."""
    failures = []
    for remote in remotes(repository):
        try:
            _fetch(repository, remote, sha)
        except GitError as error:
            failures.append(f"The remote {remote} could not be read: {first_error(str(error))}")
            continue
        if repository.find(sha):
            return []
        failures.append(f"The remote {remote} does not have it.")
    return failures


def _fetch(repository: Repository, remote: str, sha: str) -> None:
    """A short sha cannot be asked for, and not every server gives out a commit by its full one."""
    # A remote's relative path starts at the top of the clone.
    inside = ("-C", str(repository.work_tree or repository.git_dir))
    with suppress(GitError):
        if len(sha) >= 40:
            repository.run(*inside, *_OBJECTS_ONLY, "--", remote, stdin=f"{sha}\n".encode())
            return
    listed = repository.run(*inside, "ls-remote", "--heads", "--tags", "--refs", "--", remote)
    if names := listed.split()[1::2]:
        repository.run(*inside, *_OBJECTS_ONLY, "--", remote, stdin=b"\n".join([*names, b""]))
