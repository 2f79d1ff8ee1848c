import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import thorflow
from tests.browser import browser_page
from tests.endpoint.running import ask, endpoint, metrics_of
from tests.support import encode, wait_for
from tests.workloads.predicting.models import chances, photo, publish_small
from thorflow.cli.main import main
from thorflow.endpoint.admission import MOST_REQUESTS, MOST_UPLOAD_BYTES, TOKEN_VARIABLE

PHOTOS = [encode(photo(seed)) for seed in range(12)]


@pytest.fixture(scope="module")
def store(tmp_path_factory, mindspore_here):
    store = tmp_path_factory.mktemp("endpoint") / "store"
    publish_small(store)
    thorflow.load("pets@1", store, "CPU")  # It traces the network.
    return store


@pytest.fixture(scope="module")
def client(store):
    with endpoint("pets@latest", store) as client:
        yield client


def test_answers_are_predict_s_alone_together_and_at_once(client, store):
    expected = thorflow.load("pets@1", store, "CPU").predict(PHOTOS)
    together = ask(client, *PHOTOS).json()
    before = metrics_of(client)
    with ThreadPoolExecutor(12) as threads:
        replies = list(threads.map(lambda data: ask(client, data).json(), PHOTOS * 5))
    after = metrics_of(client)

    assert {reply["model"] for reply in [together, *replies]} == {"pets@1"}
    answers = together["predictions"] + [reply["predictions"][0] for reply in replies]
    for answer, truth in zip(answers, expected * 6, strict=True):
        assert (answer["image"], answer["label"]) == ("a.png", truth["label"])
        assert chances(answer) == pytest.approx(chances(truth), abs=1e-6)
    gained = {name: after[name] - before[name] for name in before}
    assert (
        gained['thorflow_requests_total{status="200"}'] == gained["thorflow_batch_size_sum"] == 60
    )
    assert gained["thorflow_batch_size_count"] < 60
    assert len(ask(client, PHOTOS[0], top=2).json()["predictions"][0]["top"]) == 2


MULTIPART = {"content-type": "multipart/form-data; boundary=x"}
JSON = {"content-type": "application/json"}
ONE = {"file": ("a.png", PHOTOS[0])}


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"files": {"file": ("notes.txt", b"hello")}}, 400, "notes.txt: not an image"),
        ({"files": {"file": ("a.png", b"")}}, 400, "the file is empty"),
        ({"files": {"file": ("a.png", PHOTOS[0][:200])}}, 400, "a.png"),
        ({"files": {"photo": ("a.png", PHOTOS[0])}}, 400, "field `file`"),
        ({"files": {"file": (None, __file__)}}, 400, "must hold a file"),
        ({"files": [("file", ONE["file"])] * 65}, 400, "Too many files"),
        ({"files": ONE, "params": {"top": 0}}, 400, "top"),
        ({"files": ONE, "params": {"precision": 0.9}}, 400, "no calibration"),
        ({"content": b"nonsense", "headers": MULTIPART}, 400, ""),
        ({"content": PHOTOS[0]}, 415, "multipart"),
        ({"json": [__file__]}, 400, "takes files"),
        ({"content": b"[" * 100_000, "headers": JSON}, 400, "not JSON"),
        ({"content": iter([b" " * 2**20] * 9), "headers": JSON}, 413, "8 MiB"),
        ({"files": ONE, "headers": {"origin": "http://example.invalid"}}, 403, TOKEN_VARIABLE),
        ({"files": ONE, "headers": {"host": "example.invalid"}}, 403, TOKEN_VARIABLE),
    ],
)
def test_a_bad_request_is_told_why(client, request_, status, cause):
    response = client.post("/predict", **request_)
    assert response.status_code == status
    assert cause in response.json()["error"]


def begun(client, length):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port))
    connection.sendall(
        f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
        f"Content-Type: {MULTIPART['content-type']}\r\n\r\n".encode()
    )
    return connection


def test_too_much_is_refused_before_it_is_read(client):
    with begun(client, MOST_UPLOAD_BYTES + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    with contextlib.ExitStack() as waiting:

        def is_full():
            # A waiting request is refused if a question has the last place, so each adds one.
            waiting.enter_context(begun(client, 1000))
            return ask(client, PHOTOS[0]).status_code == 503

        for _ in range(MOST_REQUESTS):
            waiting.enter_context(begun(client, 1000))
        wait_for(is_full, 30)
        assert client.get("/health").json()["status"] == "ok"
    wait_for(lambda: ask(client, PHOTOS[0]).is_success, 30)


def test_the_pages_work_on_a_phone_in_the_dark_and_load_nothing_from_elsewhere(client):
    name = "<img src=x>.png"
    options = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    with browser_page(base_url=str(client.base_url), **options) as page:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto("/")
        page.set_input_files("#files", {"name": name, "mimeType": "image/png", "buffer": PHOTOS[0]})
        expect(page.get_by_role("heading", name=name)).to_be_visible(timeout=30_000)
        label = ask(client, PHOTOS[0]).json()["predictions"][0]["label"]
        assert page.locator("td").first.inner_text() == label
        page.set_input_files("#files", {"name": "a", "mimeType": "text/plain", "buffer": b"a"})
        expect(page.get_by_role("alert")).to_contain_text("not an image", timeout=30_000)
        page.get_by_text("The API").click()
        expect(page.get_by_role("heading", name="POST /predict")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 23, 42)"
    assert all(str(client.base_url) in url for url in urls)
    assert "/predict" in client.get("/openapi.json").json()["paths"]


def test_beyond_loopback_it_demands_a_token(store, capsys):
    assert main(["endpoint", "pets@1", f"--store={store}", "--host=0.0.0.0"]) == 2
    assert TOKEN_VARIABLE in capsys.readouterr().err
    with endpoint("pets@1", store, **{TOKEN_VARIABLE: "open sesame"}) as client:
        for given in ({}, {"authorization": "Bearer open"}):
            client.headers = given
            assert ask(client, PHOTOS[0]).status_code == client.get("/metrics").status_code == 401
            assert client.get("/health").json() == {"status": "ok"}
            assert client.get("/ready").is_success
        client.headers = {"authorization": "Bearer open sesame"}
        assert ask(client, PHOTOS[0]).is_success


def test_a_model_that_does_not_exist_is_bad_input(store, capsys):
    assert main(["endpoint", "pets@champion", f"--store={store}", "--port=0", "--json"]) == 2
    assert "There is no pets@champion" in json.loads(capsys.readouterr().out)["error"]


def test_unsure_photos_are_kept_by_their_guess_once_and_up_to_the_cap(store, tmp_path):
    options = f"--keep-unsure={tmp_path}", "--keep-most=5", "--unsure-below=1"
    with endpoint("pets@1", store, *options) as client:
        labels = [
            ask(client, data).json()["predictions"][0]["label"] for data in PHOTOS[:1] + PHOTOS
        ]
        assert metrics_of(client)["thorflow_unsure_kept"] == 5
    kept = {file.read_bytes(): file.parent.name for file in tmp_path.glob("*/*.png")}
    assert kept == dict(zip(PHOTOS[:5], labels[1:6], strict=True))
