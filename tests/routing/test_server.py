import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gatelab
from gatelab import InputError, Router
from gatelab.api.serve import is_loopback
from tests.helpers import run_cli
from tests.routing.helpers import FIVE, X, export_router, read_files

app, listener_module, parsing, schemas = (
    pytest.importorskip(f"gatelab.routing.server.{name}")
    for name in ("app", "listener", "parsing", "schemas")
)
httpx = pytest.importorskip("httpx")
ROW = X[0].tolist()


@contextmanager
def start_server(router_directory, token=""):
    with listener_module.open_server(Router.load(router_directory), "127.0.0.1", 0, token) as (
        server,
        listener,
        url,
    ):
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, verify=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client(shared_router):
    before = read_files(shared_router)
    with start_server(shared_router) as client:
        yield client
    assert read_files(shared_router) == before


def encode_png(array):
    Image.fromarray(array).save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_concurrent_clients_get_the_offline_routes(client, shared_router):
    def request_routes(rows):
        connection, actual = HTTPConnection("127.0.0.1", client.base_url.port), []
        for row in rows:
            connection.request("POST", "/predict", json.dumps({"samples": [row.tolist()]}))
            actual += json.load(connection.getresponse())["routes"]
        connection.close()
        return actual

    with ThreadPoolExecutor(32) as pool:
        actual = pd.DataFrame(
            [route for routes in pool.map(request_routes, np.split(X[:1152:3], 32)) for route in routes]
        )
    expected = pd.DataFrame(Router.load(shared_router).predict(X[:1152:3]).columns())
    assert [choices[1]["expert"] for choices in actual.pop("top_k")] == expected["expert_2"].tolist()
    at_the_threshold = np.isclose(expected["score"], Router.load(shared_router).decision.threshold, atol=1e-4)
    pd.testing.assert_frame_equal(
        actual[~at_the_threshold], expected[list(actual)][~at_the_threshold], atol=1e-4
    )


def test_metadata_endpoints(client, shared_router):
    (route,) = client.post("/route?top_k=3", json={"samples": [ROW]}).json()["routes"]
    assert schemas.Route(**route).answer is None and len(route["top_k"]) == 3
    assert client.get("/health").json() == {"status": "ok"}
    assert client.get("/experts").json()["experts"][1]["classes"] == [f"expert_1/{c}" for c in range(3)]
    paths = client.get("/openapi.json").json()["paths"]
    assert paths.keys() == {"/route", "/predict", "/experts", "/health"}
    assert paths["/route"]["post"]["requestBody"]["content"].keys() == {
        "application/json",
        "multipart/form-data",
    }
    assert client.get("/docs").is_success
    assert {client.request(verb, "/experts").status_code for verb in ("POST", "PUT", "DELETE")} == {405}


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"\xff\xfe",
        b"[" * 100_000,
        b'{"samples": [[NaN, 0, 0, 0, 0, 0, 0, 0]]}',
        b'{"samples": [[1' + b"0" * 400 + b", 0, 0, 0, 0, 0, 0, 0]]}",
        [ROW],
        {"samples": []},
        {"samples": [[]]},
        {"samples": [{}]},
        {"samples": ROW},
        {"samples": [ROW[1:]]},
        {"samples": [ROW, ROW[1:]]},
        {"samples": [ROW, "text", {"a": 1}]},
        {"samples": [[None] * 8]},
        {"samples": [[1e300] * 8]},
        {"samples": [{"a": {"b": [1]}}, {"a": 2**70}]},
        {"samples": [ROW], "top_k": 0},
        {"samples": [ROW], "threshold": 0},
    ],
    ids=lambda body: repr(body)[:30],
)
def test_malformed_request_returns_422_with_a_message(client, body):
    response = client.post("/predict", content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == 422 and isinstance(response.json()["detail"], str)


def test_a_path_is_never_opened(client, tmp_path):
    np.save(file := tmp_path / "x.npy", X)
    for samples in (str(file), [str(file)], [[str(file)]]):
        response = client.post("/route", json={"samples": samples})
        assert response.status_code == 422 and str(tmp_path) not in response.text


def test_an_oversized_request_is_refused_before_it_is_sent(client):
    connection = HTTPConnection("127.0.0.1", client.base_url.port, timeout=20)
    connection.request("POST", "/route", headers={"Content-Length": str(app.MAX_REQUEST_BYTES + 1)})
    assert connection.getresponse().status == 413
    connection.close()
    chunks = (b" " * (1 << 20) for _ in range(17))  # chunked, so no header announces the size
    assert client.post("/route", content=chunks).status_code == 413
    assert client.post("/route", json={"samples": [ROW] * 1025}).status_code == 413
    np.save(file := io.BytesIO(), X[:1025])
    assert client.post("/route", files={"files": ("x.npy", file.getvalue())}).status_code == 413
    wide = [{f"{row}_{column}": 1 for column in range(50)} for row in range(200)]
    assert client.post("/route", json={"samples": wide}).status_code == 413


def test_without_a_token_only_loopback_host_names_are_accepted(client):
    assert client.get("/experts", headers={"Host": "localhost:1"}).is_success
    assert client.get("/experts", headers={"Host": "rebound.invalid"}).status_code == 400


def test_token_is_required_except_for_health(router_directory):
    gatelab.add(router_directory, "new", FIVE["expert_3"][0])
    with start_server(router_directory, "secret") as client:
        for header in (b"", b"Bearer secre", b"Basic secret", "Bearer é".encode()):
            assert (
                client.post("/route", json={"samples": [ROW]}, headers={"Authorization": header}).status_code
                == 401
            )
        assert client.get("/experts").status_code == client.post("/predict").status_code == 401
        assert client.get("/health").is_success
        response = client.post("/route", json={"samples": [ROW]}, headers={"Authorization": "Bearer secret"})
        assert response.json()["routes"][0]["confidence"] is None


def test_another_address_needs_a_token(shared_router, monkeypatch):
    def refuse_bind(address, **_):
        raise OSError(f"asked for {address[0]}")

    monkeypatch.setattr(socket, "create_server", refuse_bind)  # nothing is ever bound
    monkeypatch.setenv("GATELAB_TOKEN", " ")
    for host in ("0.0.0.0", "", "::", "192.0.2.1", "localhost.invalid"):
        with pytest.raises(InputError, match="needs a token"):
            gatelab.serve(shared_router, host=host)
    assert all(map(is_loopback, ("127.0.0.1", "::1", "localhost")))
    with pytest.raises(InputError, match=r"asked for 127\.0\.0\.1"):
        gatelab.serve(shared_router)
    monkeypatch.setenv("GATELAB_TOKEN", "secret")
    with pytest.raises(InputError, match=r"asked for 192\.0\.2\.1"):
        gatelab.serve(shared_router, host="192.0.2.1")


def test_a_port_in_use_is_bad_input(client, shared_router):
    assert run_cli("serve", shared_router, "--port", client.base_url.port) == 2


def test_uploaded_images_are_routed(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    images = {
        name: rng.integers(low, low + 99, (16, 28, 28), np.uint8)
        for name, low in (("dark", 0), ("light", 150))
    }
    files = [("files", encode_png(array[0])) for array in images.values()]
    with start_server(export_router(tmp_path, suite=images)) as client:
        uploaded = client.post("/route", files=files).json()
        assert [route["expert"] for route in uploaded["routes"]] == ["dark", "light"]
        assert (
            client.post("/route", json={"samples": [a[0].tolist() for a in images.values()]}).json()
            == uploaded
        )
        for bad in (b"no image", files[0][1][:60], encode_png(np.zeros((9, 9), np.uint8))):
            assert client.post("/route", files={"files": bad}).status_code == 422
        assert (
            client.post("/route", content=b"x", headers={"Content-Type": "multipart/form-data"}).status_code
            == 400
        )
        assert "no expert models" in client.post("/predict", files=files).json()["detail"]
        monkeypatch.setattr(parsing, "MAX_IMAGE_PIXELS", 100)
        assert client.post("/route", files=files).status_code == 413


def test_records_are_routed(tmp_path):
    frames = {
        name: pd.DataFrame(x[:, :2], columns=["a", "b"]).assign(c=name) for name, (x, _) in FIVE.items()
    }
    router_directory, frame = export_router(tmp_path, suite=frames), pd.concat(frames.values())[::100]
    with start_server(router_directory) as client:
        routes = client.post("/route", json={"samples": frame.to_dict("records")}).json()["routes"]
        assert [route["expert"] for route in routes] == Router.load(router_directory).route(frame).expert
        assert "lacks b" in client.post("/route", json={"samples": [{"a": 1, "c": "x"}]}).json()["detail"]

        record = frame.to_dict("records")[0]
        for record_id in ({"order": 7}, [1, {"a": 2}], None, 2**70):
            response = client.post("/route", json={"samples": [record | {"id": record_id}]})
            assert response.status_code in (200, 422), response.text
            assert response.json().get("routes", [{}])[0].get("expert") == routes[0]["expert"] or (
                "id" in response.json()["detail"]
            )

        for name, content in (("x.csv", frame.to_csv(index=False)), ("../x.parquet", frame.to_parquet())):
            uploaded = client.post("/route", files={"files": (name, content)}).json()["routes"]
            assert [route["expert"] for route in uploaded] == [route["expert"] for route in routes]
        response = client.post("/route", files={"files": ("x.parquet", b"truncated")})
        assert response.status_code == 422 and response.json()["detail"].startswith("upload-1.parquet")
