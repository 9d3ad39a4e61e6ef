"""A real Jupyter kernel, in the surroundings of a `muster` fixture."""

from contextlib import contextmanager

from jupyter_client.manager import start_new_kernel


class Kernel:
    def __init__(self, channel):
        self._channel = channel

    def run(self, code):
        """What the cell printed."""
        return "".join(each["text"] for each in self._outputs(code) if each.get("name") == "stdout")

    def shown(self, code):
        """The value of the cell's last line, by MIME type."""
        [shown] = [each["data"] for each in self._outputs(code) if "data" in each]
        return shown

    def _outputs(self, code):
        messages = []
        reply = self._channel.execute_interactive(code, output_hook=messages.append)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return [message["content"] for message in messages]


@contextmanager
def running_kernel(muster):
    environment = {**muster.environment, "IPYTHONDIR": str(muster.home / "ipython")}
    kernel, channel = start_new_kernel(env=environment, cwd=muster.directory, startup_timeout=120)
    try:
        yield Kernel(channel)
    finally:
        channel.stop_channels()
        kernel.shutdown_kernel(now=True)
