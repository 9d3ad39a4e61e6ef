"""The manual's commands work, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

from muster.cli.group import muster as group
from tests.support.needs import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def blocks(page):
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_a_pages_commands_work_in_order(page, local):
    (local.directory / "examples").symlink_to(REPOSITORY / "examples")
    for language, text in blocks(page):
        done = subprocess.run(
            [*RUNNERS[language], text],
            cwd=local.directory,
            env=local.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_page_and_command_can_be_found():
    readme, commands = PAGES[0].read_text(), (REPOSITORY / "docs/commands.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in group.list_commands(None) if f"`{name}" not in commands] == []
