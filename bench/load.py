"""The load generator. Requests are whole bytes, made beforehand, so that it takes little of the machine."""

import asyncio
import time
from typing import NamedTuple
from urllib.parse import urlsplit

import httptools


class Measured(NamedTuple):
    rate: float
    latencies: list[float]
    answers: list[tuple[int, bytes]]  # in the order of the requests


def post(url, body):
    parts = urlsplit(url)
    return (
        f"POST {parts.path} HTTP/1.1\r\nHost: {parts.netloc}\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        + body
    )


class Connection(asyncio.Protocol):
    """One kept-alive connection, with one request in flight."""

    @classmethod
    async def to(cls, url):
        parts = urlsplit(url)
        return (await asyncio.get_running_loop().create_connection(cls, parts.hostname, parts.port))[1]

    def connection_made(self, transport):
        self.transport, self._parser, self._answer = transport, httptools.HttpResponseParser(self), None

    def send(self, request):
        self._body, self._answer = [], asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answer

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, body):
        self._body.append(body)

    def on_message_complete(self):
        if not self._answer.done():
            self._answer.set_result((self._parser.get_status_code(), b"".join(self._body)))

    def connection_lost(self, error):
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionResetError())


async def run(url, requests, clients):
    connections = [await Connection.to(url) for _ in range(clients)]
    waiting, latencies, answers = iter(enumerate(requests)), [], [None] * len(requests)

    async def client(connection):
        for number, request in waiting:
            sent = time.perf_counter()
            answers[number] = await connection.send(request)
            latencies.append(time.perf_counter() - sent)
        connection.transport.close()

    began = time.perf_counter()
    await asyncio.gather(*map(client, connections))
    return Measured(len(requests) / (time.perf_counter() - began), latencies, answers)
