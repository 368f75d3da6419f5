"""A user's clone of the stand-in's repository."""

from tests.workspace.repos import commit, git

WORKFLOW = ".github/workflows/remote-child.yml"


def clone(laptop):
    git(laptop.work, "init", "--quiet", "--initial-branch=main")
    git(laptop.work, "remote", "add", "origin", "https://github.com/octo-org/widgets.git")
    commit(laptop.work, {"notes.txt": "first\n", ".gitignore": "*.sh\n"})
    return laptop.work


def push(laptop):
    """Commit everything, and let the stand-in have it."""
    root, repo = laptop.work, laptop.github.repo
    repo.sha = commit(root)
    repo.files = {name: (root / name).read_text() for name in git(root, "ls-files").splitlines()}
    git(root, "update-ref", "refs/remotes/origin/main", "HEAD")
