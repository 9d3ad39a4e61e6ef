"""Which files of a folder are its code: those that git would not ignore."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

_NEVER_CODE = {".git", "__pycache__", ".ipynb_checkpoints"}
_Rules = Sequence[tuple[Path, GitIgnoreSpec]]


def project_files(root: Path, *, but: Collection[Path] = ()) -> list[str]:
    """Relative paths. Virtual environments are left out, and so is all that `but` names."""
    rules = [rule for folder in _enclosing(root) for rule in _rules_of(folder)]
    return [path.relative_to(root).as_posix() for path in _walk(root, rules, but, ())]


def _enclosing(root: Path) -> list[Path]:
    """The folders above `root` whose rules reach it, outermost first."""
    for depth, folder in enumerate((root, *root.parents)):
        if (folder / ".git").exists():
            return list(reversed(root.parents[:depth]))
    return []


def _rules_of(folder: Path) -> _Rules:
    files = (folder / ".git/info/exclude", folder / ".gitignore")
    texts = (file.read_text("utf-8-sig", errors="replace") for file in files if file.is_file())
    return [(folder, GitIgnoreSpec.from_lines(text.splitlines())) for text in texts]


def _walk(
    folder: Path, rules: _Rules, but: Collection[Path], ancestors: tuple[Path, ...]
) -> Iterator[Path]:
    if folder.resolve() in ancestors:
        return
    rules = [*rules, *_rules_of(folder)]
    for path in sorted(folder.iterdir()):
        if path.name in _NEVER_CODE or path in but or _is_ignored(path, rules):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            yield from _walk(path, rules, but, (*ancestors, folder.resolve()))


def _is_ignored(path: Path, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):  # the nearest file that has an opinion decides
        name = path.relative_to(folder).as_posix() + "/" * path.is_dir()
        if (verdict := spec.check_file(name).include) is not None:
            return verdict
    return False
