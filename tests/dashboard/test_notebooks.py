"""Jobs and searches as the last line of a cell: made by a real kernel, and read in Chromium."""

from base64 import b64decode
from xml.etree import ElementTree

from playwright.sync_api import expect

from tests.support.browser import HOSTILE, column
from tests.support.notebooks import running_kernel

CELL = f"""
import muster

def train(lr, tag, fail=False):
    for step in (1, 2, 3):
        print(f"step={{step}} loss={{lr / step}}")
    if fail:
        raise ValueError(tag)

client, tag = muster.Client(), {HOSTILE!r}
job = client.submit(train, args={{"lr": 6, "tag": tag, "fail": True}}, name="j")
search = client.tune(train, space={{"lr": [6, 3], "tag": [tag]}}, minimize="loss", algorithm="grid")
job.wait(), search.wait()
"""


def heights(picture):
    """Of each line's points, where 0 is the top."""
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    svg = ElementTree.fromstring(b64decode(picture.get_attribute("src").partition(",")[2]))
    lines = [line.get("points").split() for line in svg.iterfind(".//{*}polyline")]
    return [[float(point.partition(",")[2]) for point in line] for line in lines]


def test_they_show_their_state_and_curves(local, visitor):
    with running_kernel(local) as kernel:
        kernel.run(CELL)
        job, search = kernel.shown("job"), kernel.shown("search")
        gone = kernel.shown("job.delete(); job")
    page, table = visitor.page, visitor.page.get_by_role("table")
    assert job["text/plain"] == "<muster.Job PyTorchJob default/j>"

    page.set_content(job["text/html"])
    expect(page.locator("body")).to_contain_text(f"ValueError: {HOSTILE}")
    assert table.locator("td").all_inner_texts()[1:4] == ["Failed", "0", "1"]
    [(six, three, two)] = heights(page.get_by_alt_text("loss = 2"))
    assert round((three - six) / (two - three)) == 3

    page.set_content(search["text/html"])
    assert column(table, "loss").all_inner_texts() == ["1.0", "2.0"]
    assert column(table, "tag").all_inner_texts() == [HOSTILE] * 2
    assert [len(line) for line in heights(page.get_by_alt_text("loss by trial"))] == [3, 3]
    assert len(heights(page.get_by_alt_text("Best loss so far"))) == 1

    page.set_content(gone["text/html"])
    expect(page.locator("body")).to_contain_text("there is no PyTorchJob j")
