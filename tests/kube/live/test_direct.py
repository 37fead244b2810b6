"""A write, against a loopback server that answers with the bytes that a test gives it."""

import asyncio
import json

import pytest

from moorage.kube.live.api import ApiError, connect

OK = b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"


@pytest.fixture
def write_twice(tmp_path):
    """Returns each write's body or error, and the requests on each connection."""

    async def write_twice(first_answer, *, closes=False, by_proxy=False):
        answers, connections, results = [OK, first_answer], [], []

        async def serve(reader, writer):
            connections.append(requests := [])
            while answers and not (closes and requests):
                requests.append((await reader.readuntil(b'{"a":1}')).decode())
                writer.write(answers.pop())
            writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            cluster = {"server": f"{url}/prefix"} | ({"proxy-url": url} if by_proxy else {})
            config = {
                "current-context": "it",
                "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
                "clusters": [{"name": "it", "cluster": cluster}],
                "users": [{"name": "it", "user": {"token": "t", "as": "ann"}}],
            }
            (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
            async with connect(path) as api:
                for _ in range(2):
                    results += await asyncio.gather(api.write("POST", "/x", {"a": 1}), return_exceptions=True)
        return results, connections

    return lambda *arguments, **options: asyncio.run(write_twice(*arguments, **options))


@pytest.mark.parametrize("answer", [OK, CHUNKED, b"HTTP/1.1 100 Continue\r\n\r\n" + OK])
def test_writes_share_a_connection_and_carry_the_credentials(write_twice, answer):
    results, [[request, _]] = write_twice(answer)
    assert results == [b"{}", b"{}"]
    first, *headers = request.split("\r\n")
    assert first == "POST /prefix/x HTTP/1.1"
    assert {"Authorization: Bearer t", "Impersonate-User: ann", "Content-Length: 7"} <= set(headers)


def test_a_proxy_gets_the_whole_url(write_twice):
    _, connections = write_twice(OK, closes=True, by_proxy=True)
    assert connections[0][0].startswith("POST http://127.0.0.1:")


@pytest.mark.parametrize("answer", [b"", OK[:20], OK[:-1], CHUNKED[:-5], b"nonsense\r\n\r\n"])
def test_a_broken_answer_leaves_the_write_in_doubt_and_its_connection_unused(write_twice, answer):
    [error, second], connections = write_twice(answer, closes=True)
    assert isinstance(error, ApiError)
    assert error.in_doubt
    assert (second, len(connections)) == (b"{}", 2)
