"""A TCP relay on loopback whose connections a test can cut or silence."""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass


@dataclass(eq=False)
class _Link:
    client: asyncio.StreamWriter
    server: asyncio.StreamWriter
    silent: bool = False

    def cut(self):
        self.client.transport.abort()
        self.server.transport.abort()


class Relay:
    """Forwards to one address, whether it is dialled as that server or as an HTTP proxy."""

    def __init__(self, host, port):
        self.port = None
        self.tunnels = 0
        self.losing_next_answer = False
        self._target = (host, port)
        self._links = set()

    @classmethod
    @asynccontextmanager
    async def to(cls, host, port):
        relay = cls(host, port)
        server = await asyncio.start_server(relay._serve, "127.0.0.1", 0)
        relay.port = server.sockets[0].getsockname()[1]
        try:
            yield relay
        finally:
            server.close()
            relay.cut()

    @property
    def links(self):
        return set(self._links)

    def cut(self):
        for link in self._links:
            link.cut()

    def silence(self):
        """Open connections stay open and deliver nothing more, as behind a NAT that forgot them."""
        for link in self._links:
            link.silent = True

    async def _serve(self, from_client, to_client):
        try:
            from_server, to_server = await asyncio.open_connection(*self._target)
        except OSError:  # the server is down
            to_client.transport.abort()
            return
        link = _Link(to_client, to_server)
        self._links.add(link)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(self._ask(link, from_client), self._answer(link, from_server))
        self._links.remove(link)

    async def _ask(self, link, from_client):
        with suppress(ConnectionError):
            while data := await from_client.read(65536):
                if data.startswith(b"CONNECT "):
                    self.tunnels += 1
                    link.client.write(b"HTTP/1.1 200 OK\r\n\r\n")
                elif not link.silent:
                    link.server.write(data)
        link.cut()

    async def _answer(self, link, from_server):
        with suppress(ConnectionError):
            while data := await from_server.read(4096):
                if self.losing_next_answer:
                    self.losing_next_answer = False
                    break
                if not link.silent:
                    link.client.write(data)
                    await link.client.drain()
        if not link.silent:
            link.client.close()
