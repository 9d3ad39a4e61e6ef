"""`muster check`, and doing what it says."""

import json

from tests.support.fixes import apply_fix


def check(muster, *objs, flags=()):
    """The findings. The exit code must agree with them."""
    done = muster("check", muster.write(*objs), "-o", "json", *flags, code=None)
    assert done.stdout, done.stderr
    findings = json.loads(done.stdout)["findings"]
    assert done.returncode == any(each["severity"] == "error" for each in findings), done.stderr
    return findings


def verdicts(findings):
    return [(each["severity"], each["code"]) for each in findings]


def mended(obj, finding):
    """The manifest with the first fix that was offered."""
    return apply_fix(obj, finding["fix"].split("\nOr ")[0])


def runs_cleanly(muster, *objs):
    """`run` checks first, so its silence is `check`'s too."""
    done = muster("run", muster.write(*objs), "--rm", "--timeout", "3m")
    assert "warning:" not in done.stderr
    return done
