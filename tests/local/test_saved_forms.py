"""A manifest runs the same however it was saved."""

import pytest

MANIFEST = """\
apiVersion: batch/v1
kind: Job
metadata: {name: greeting}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources: {limits: {cpu: 0.5}}
          command: [sh, -c]
          args:
            - |
              word=héllo
              echo $word \\
                世界
"""
SAID = "worker-0 | héllo 世界\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(local, encoding):
    content = MANIFEST.replace("\n", "\r\n").encode(encoding)
    assert local("run", "-", stdin=content).stdout == SAID


def test_under_an_odd_name_in_a_locale_that_is_only_ascii(local):
    path = local.directory / "my jöb (copy 2).YAML"
    path.write_text(MANIFEST, encoding="utf-8")
    assert local("run", path, env={"LC_ALL": "C"}).stdout == SAID


def test_as_it_was_printed_after_it_had_run(local):
    finished = local("run", "-", "-o", "yaml", stdin=MANIFEST).stdout
    assert "Complete" in finished
    assert local("run", "-", "--replace", stdin=finished).stdout == SAID
