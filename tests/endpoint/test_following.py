import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import thorflow
from tests.endpoint.running import ask, endpoint
from tests.s3 import s3_server
from tests.support import encode, wait_for
from tests.workloads.predicting.models import chances, photo, publish_small
from thorflow.records.registry import Move
from thorflow.registry import promotion
from thorflow.registry.versions import Registry
from thorflow.storage.urls import locate

PHOTO = encode(photo(0))


def test_no_request_fails_through_moves_damage_and_a_dead_store(
    tmp_path, monkeypatch, mindspore_here
):
    replies, stop = [], threading.Event()

    def keep_asking():
        while not stop.wait(0.05):
            replies.append(ask(client, PHOTO))

    def answers_with(model):
        wait_for(lambda: ask(client, PHOTO).json()["model"] == model, 30, pause=0.2)

    def has_problem(words):
        wait_for(lambda: words in (client.get("/health").json()["problem"] or ""), 60, pause=0.2)
        assert client.get("/health").json()["status"] == "degraded"

    with contextlib.ExitStack() as s3:
        address = f"http://127.0.0.1:{s3.enter_context(s3_server(tmp_path))}"
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": address})
        fsspec.filesystem("s3").mkdir("served")
        registry = Registry("s3://served", "pets")
        versions = [publish_small("s3://served", seed=seed) for seed in range(3)]
        expected = {
            str(each): chances(thorflow.load(str(each), "s3://served", "CPU").predict(PHOTO))
            for each in versions
        }
        promotion.promote(registry, 1, "test")
        serving = endpoint("pets@champion", "s3://served", AWS_ENDPOINT_URL=address)
        with serving as client, ThreadPoolExecutor(3) as threads:
            askers = [threads.submit(keep_asking) for _ in range(3)]
            try:
                promotion.promote(registry, 2, "test")
                answers_with("pets@2")
                promotion.roll_back(registry, None, "test")
                answers_with("pets@1")

                filesystem, weights = locate(versions[2].ref.weights_url)
                filesystem.pipe_file(weights, b"damaged")
                registry.champion.append(registry.champion.state(), Move(version=3, reason=""))
                has_problem("Can't load pets@3")
                promotion.promote(registry, 2, "test")
                answers_with("pets@2")
                wait_for(lambda: client.get("/health").json()["status"] == "ok", 30)

                s3.close()
                has_problem("store")
                assert client.get("/ready").is_success
            finally:
                stop.set()
            for asker in askers:
                asker.result()

    assert {reply.status_code for reply in replies} == {200}
    assert {reply.json()["model"] for reply in replies} == {"pets@1", "pets@2"}
    for reply in (each.json() for each in replies):
        assert chances(reply["predictions"][0]) == pytest.approx(expected[reply["model"]], abs=1e-6)
