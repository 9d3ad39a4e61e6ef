import subprocess

from muster.transfer.project import project_files
from tests.support.trees import plant


def test_it_ignores_what_git_ignores(tmp_path):
    names = "a.py a.log keep.log data/x top sub/top sub/b.tmp sub/c.log sub/deep/data sub/own"
    plant(tmp_path, dict.fromkeys(names.split(), ""))
    rules = {".gitignore": "*.log\r\n!keep.log\ndata/\n/top\n", "sub/.gitignore": "*.tmp\n!c.log"}
    subprocess.run(["git", "init", "-q", plant(tmp_path, rules)], check=True)
    plant(tmp_path, {".git/info/exclude": "own"})
    for folder in (tmp_path, tmp_path / "sub"):
        listing = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]
        by_git = subprocess.check_output(listing, cwd=folder, text=True).split()
        assert sorted(project_files(folder)) == sorted(by_git)
        assert len(by_git) >= 4


def test_environments_caches_and_named_folders_are_no_code(tmp_path):
    names = "a.py env/pyvenv.cfg env/lib/x.py __pycache__/a.pyc images/1.png"
    plant(tmp_path, dict.fromkeys(names.split(), ""))
    assert project_files(tmp_path, but=[tmp_path / "images"]) == ["a.py"]
