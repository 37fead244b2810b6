"""The live page, served from a cluster in this process."""

import asyncio
import re
import time
from contextlib import contextmanager
from threading import Thread
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from benches.peers.control_plane import HOST, free_ports
from moorage.config import load_config
from moorage.kube.cluster.dumps import read_objects
from moorage.kube.diagnosis.overview import Eviction
from moorage.kube.live import monitoring, page
from moorage.kube.live.status import StatusUpdater
from moorage.kube.recording.session import ClusterOptions, ClusterSession
from tests.kube.build import node
from tests.kube.test_status import T0, TEAMS, gang, work

MARKUP = "\"><img src=x onerror='alert(1)'><script>alert(2)<"


@pytest.fixture(autouse=True)
def _without_pauses(monkeypatch):
    monkeypatch.setattr(page, "TIME_SHARE", 1.0)


def source_of(objects, **settings):
    options = ClusterOptions(load_config(TEAMS | settings), (), "moorage")
    session = ClusterSession(options, read_objects(objects), time.time(), pytest.fail, None).loaded()
    session.schedule(time.time())
    return page.Source(session, StatusUpdater(None, False), is_writing=False)


@contextmanager
def served(source, **options):
    monitor, [port], loop = monitoring.Monitor(**options), free_ports(1), asyncio.new_event_loop()
    monitor.page.source, serving = source, monitor.serving(str(port))
    loop.run_until_complete(serving.__aenter__())
    (thread := Thread(target=loop.run_forever)).start()
    try:
        yield monitor, f"http://{HOST}:{port}/"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(serving.__aexit__(None, None, None))
        loop.close()


def get(url, method="GET", headers=(), **query):
    request = Request(f"{url}?{urlencode(query)}", headers=dict(headers), method=method)
    try:
        response = build_opener(ProxyHandler({})).open(request, timeout=60)
    except HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()


def busy(name="train", rack="r1"):
    now = time.time() - T0
    nodes = [node(f"n{number}", 64, {"example.com/rack": rack if number < 2 else "r2"}, 8) for number in range(3)]
    running = [work("a/short", on="n0", at=now - 600, lasts=4200), work("b/long", on="n1", at=now - 600)]
    return [*nodes, *running, *gang(f"a/{name}", 2, at=now - 300)]


def test_the_page_shows_the_cluster_and_keeps_up_with_it(browse, monkeypatch):
    monkeypatch.setattr(page, "FRESH_SECONDS", 0)
    with served(source_of(busy())) as (monitor, url):
        serve = monitor.page.serve

        async def evict_after_the_first_answer(*arguments):
            response = await serve(*arguments)
            monitor.page.evictions.append(Eviction(time.time(), "b/victim", "n1", "it made room"))
            return response

        monitor.page.serve = evict_after_the_first_answer
        shown = browse(f"{url}?pod=a/train-0")
    text = " ".join(shown.texts)
    assert shown.console == []
    assert {"2 jobs running and 1 waiting", "Pod a/train-0", "r1", "r2", "a/short", "b/victim"} <= set(shown.texts)
    assert re.search(r"Room is held for it on n0, n2\. Expected to start in (59\.\d|60\.0) min", text)
    assert "Place 1 of 1 in the line of queue root.a. The queue uses 8 GPU (guaranteed 8, maximum 24)." in text
    assert "out of date" not in text


def test_names_stay_text(browse):
    with served(source_of([*busy(MARKUP, MARKUP), node(MARKUP)])) as (monitor, url):
        monitor.page.evictions.append(Eviction(time.time(), MARKUP, MARKUP, MARKUP))
        shown = browse(f"{url}?{urlencode({'pod': f'a/{MARKUP}-0'})}")
        others = [get(url, **{name: MARKUP})[1] for name in ("queue", "rack", "pod")]
    assert (shown.console, "img" in shown.tags) == ([], False)
    assert shown.texts.count(MARKUP) == 4  # the rack, and the eviction's three cells
    assert f"Pod a/{MARKUP}-0" in shown.texts
    assert not any("<img" in each for each in others)


def test_a_large_cluster_gives_a_small_page_in_which_each_rack_opens():
    nodes = [node(f"n{number}", 64, {"rack": f"r{number // 20}"} if number < 4000 else {}, 8) for number in range(5000)]
    with served(source_of([*nodes, *(work(f"b/p{number}") for number in range(3000))])) as (_, url):
        whole, rack, rest = (get(url, rack=name)[1] for name in ("", "r7", "Other nodes, 257 to 512"))
    assert (whole.count('<i class="s'), whole.count("<tr>") < 200, len(whole) < 500_000) == (5000, True, True)
    assert "2,899 more are further back" in whole
    assert (rack.count('<i class="s'), rest.count('<i class="s')) == (20 * 8, 256 * 8)


def test_racks_of_one_name_in_two_blocks_are_two_racks():
    nodes = [node(f"n{number}", labels={"block": f"b{number}", "row": "r0"}) for number in range(2)]
    with served(source_of(nodes, topology=["block", "row"])) as (_, url):
        assert re.findall(r"<h3><a [^>]*>(.*?)</a>", get(url)[1]) == ["b0 / r0", "b1 / r0"]


@pytest.mark.parametrize(
    ("pod", "answer"), [("a/short", "is bound to node"), ("a/nothing", "There is no such pod"), ("/", "no such pod")]
)
def test_a_pod_that_does_not_wait_is_said_not_to(pod, answer):
    with served(source_of(busy())) as (_, url):
        status, text = get(url, pod=pod)
    assert (status, answer in text) == (200, True)


def test_only_localhost_may_read_it_and_nobody_may_write(monkeypatch):
    source, elsewhere = source_of(busy()), {"Host": "moorage.example"}
    with served(source) as (_, url), served(source, is_page_public=True) as (_, public):
        assert [get(url)[0], get(url, headers={"Host": "localhost:8080"})[0], get(url, "POST")[0]] == [200, 200, 405]
        assert (get(url, headers=elsewhere)[0], get(public, headers=elsewhere)[0]) == (403, 200)
        monkeypatch.setattr(monitoring, "_LOOPBACKS", ())  # This client now counts as a remote one.
        assert [get(url)[0], get(public)[0], get(f"{public}ledger")[0]] == [403, 200, 403]


def test_a_standby_says_where_to_look():
    with served(None) as (_, url):
        status, text = get(url)
    assert (status, "holderIdentity" in text) == (503, True)
