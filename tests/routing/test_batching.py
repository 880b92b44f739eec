import asyncio
import json
from types import SimpleNamespace

import pandas as pd
import pytest

from gatelab import InputError, Router
from tests.routing.helpers import FIVE, X, export_router

service_module = pytest.importorskip("gatelab.routing.server.service")


def send_concurrently(router, bodies):
    """Return each request's routes or exception, and the size of each batch that reached the router."""
    service, batch_sizes, route = service_module.RoutingService(router), [], router.route
    router.route = lambda raw, *args, **kwargs: batch_sizes.append(len(raw)) or route(raw, *args, **kwargs)

    async def send_request(body):
        request = SimpleNamespace(
            headers={}, query_params={}, body=lambda: asyncio.sleep(0, json.dumps(body).encode())
        )
        return json.loads(await service.route(request, answers=False))["routes"]

    async def send_all():
        return await asyncio.gather(*map(send_request, bodies), return_exceptions=True)

    return asyncio.run(send_all()), batch_sizes


def test_concurrent_requests_share_a_batch_and_get_their_own_routes(shared_router):
    router, parts = (
        Router.load(shared_router),
        [X[start : start + 1 + start % 3] for start in range(0, 700, 70)],
    )
    expected = [router.route(part).expert for part in parts]
    bodies = [{"samples": part.tolist()} for part in parts] + [{"samples": X[:1].tolist(), "top_k": 3}]
    (*responses, with_top_k), batch_sizes = send_concurrently(router, bodies)
    assert [[route["expert"] for route in routes] for routes in responses] == expected
    assert batch_sizes == [sum(map(len, parts)), 1] and len(with_top_k[0]["top_k"]) == 3


def test_batch_size_is_limited(shared_router, monkeypatch):
    monkeypatch.setattr(service_module, "MAX_REQUEST_SAMPLES", 5)
    assert send_concurrently(Router.load(shared_router), [{"samples": X[:2].tolist()}] * 5)[1] == [4, 4, 2]


def test_invalid_request_fails_alone(shared_router):
    bodies = [{"samples": [row]} for row in X[:6].tolist()]
    bodies[2] = {"samples": [[float("nan")] * 8]}
    responses, _ = send_concurrently(Router.load(shared_router), bodies)
    assert [isinstance(response, InputError) for response in responses] == [0, 0, 1, 0, 0, 0]
    assert "row 1" in str(responses[2])


def test_record_is_not_completed_by_the_columns_of_another_request(tmp_path):
    frames = {name: pd.DataFrame(x[:, :2], columns=["a", "b"]) for name, (x, _) in FIVE.items()}
    bodies = [{"samples": [record]} for record in ({"a": 1, "b": 2.5}, {"a": 1}, {"b": 0, "a": 1.5})]
    responses, batch_sizes = send_concurrently(Router.load(export_router(tmp_path, suite=frames)), bodies)
    assert [isinstance(response, InputError) for response in responses] == [0, 1, 0]
    assert batch_sizes[0] == 2
