import asyncio
import inspect

import pytest

from workers import AsyncClient, Client


class Awaited:
    """An `AsyncClient` behind `Client`'s face, so that one test covers both."""

    def __init__(self, *arguments, **options):
        self._runner = asyncio.Runner()
        self._client = AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        def call(*arguments, **options):
            outcome = getattr(self._client, name)(*arguments, **options)
            return self._each(outcome) if inspect.isasyncgen(outcome) else self._runner.run(outcome)

        return call

    def _each(self, generator):
        async def step():
            return await anext(generator)

        return iter(lambda: self._runner.run(step()), None)

    def close(self):
        with self._runner:
            self._runner.run(self._client.aclose())


@pytest.fixture(params=[Client, Awaited], ids=["blocking", "asyncio"])
def open_client(request):
    """Makes clients of either kind, and closes them."""
    clients = []

    def make(*arguments, **options):
        clients.append(request.param(*arguments, **options))
        return clients[-1]

    yield make
    for client in clients:
        client.close()
