"""Reading watches and logs in asynchronous tests."""

import asyncio


async def next_of(stream):
    async with asyncio.timeout(60):
        return await anext(stream)


async def read_all(chunks):
    async with asyncio.timeout(60):
        return b"".join([chunk async for chunk in chunks])


async def read_through(chunks, marker):
    """Everything up to the end of the chunk that completes the marker."""
    seen = b""
    while marker not in seen:
        seen += await next_of(chunks)
    return seen
