import pytest

from muster.errors import InvalidInput
from muster.pipelines.training import landing_for


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("before", "saved", "after"),
    [
        ({}, {"model/a/b": "new"}, {"out/a/b": "new"}),
        ({}, {"model": "new"}, {"out": "new"}),
        ({"out/mine": ""}, {"model": "new"}, {"out/mine": "", "out/model": "new"}),
        (
            {"out/a/b": "old", "out/a/c": ""},
            {"model/a/b": "new"},
            {"out/a/b": "new", "out/a/c": ""},
        ),
        ({"out/mine": ""}, {}, {"out/mine": ""}),
    ],
)
def test_the_model_is_a_file_or_a_folder_and_joins_what_is_there(tmp_path, before, saved, after):
    write(tmp_path, before)
    with landing_for(tmp_path / "out") as landing:
        write(landing, saved)
    files = filter(lambda path: path.is_file(), tmp_path.rglob("*"))
    assert {str(path.relative_to(tmp_path)): path.read_text() for path in files} == after
    assert not landing.exists()


def test_a_model_that_cannot_take_its_place_is_not_lost(tmp_path):
    write(tmp_path, {"out": "mine"})
    with pytest.raises(InvalidInput, match="in the way"), landing_for(tmp_path / "out") as landing:
        write(landing, {"model/a": "new"})
    assert ((landing / "model/a").read_text(), (tmp_path / "out").read_text()) == ("new", "mine")
