"""From an HTTP request to the JSON of its routes."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic_core import to_json

from gatelab.routing.router import Router
from gatelab.routing.server.batching import RequestBatcher
from gatelab.routing.server.parsing import RequestParser, RequestSamples, parse_query
from gatelab.routing.server.schemas import MAX_REQUEST_SAMPLES, build_route_records
from gatelab.utils.errors import InputError

MAX_INLINE_BODY_BYTES = 1 << 16  # a larger body is parsed on a thread, so that it does not stall the others


class RouteOptions(NamedTuple):
    """The arguments of `Router.route` that a request sets. Only requests with equal options share a batch."""

    answers: bool
    top_k: int | None = None
    cost_weight: float | None = None


class RoutingService:
    """Routes the samples of concurrent requests in shared batches."""

    def __init__(self, router: Router) -> None:
        self.router, self.parser = router, RequestParser(router)
        self.batcher = RequestBatcher(self._route_batch, MAX_REQUEST_SAMPLES)

    async def route(self, request: Request, answers: bool) -> bytes:
        """Return the serialized `RouteResponse`. An option in a JSON body overrides the same in the URL."""
        options = RouteOptions(answers, **parse_query(request.query_params))
        if request.headers.get("content-type", "").startswith("multipart/form-data"):
            return await self._route_uploads(request, options)
        content = await request.body()
        samples, body = (
            self.parser.parse_json(content)
            if len(content) <= MAX_INLINE_BODY_BYTES
            else await run_in_threadpool(self.parser.parse_json, content)
        )
        cost_weight = options.cost_weight if body.cost_weight is None else body.cost_weight
        return await self._submit_samples(
            samples, RouteOptions(answers, body.top_k or options.top_k, cost_weight)
        )

    async def _route_uploads(self, request: Request, options: RouteOptions) -> bytes:
        with TemporaryDirectory() as directory:  # the readers load images and arrays on demand
            try:
                async with request.form(max_files=MAX_REQUEST_SAMPLES) as form:
                    samples = await run_in_threadpool(self.parser.read_uploads, form, Path(directory))
                return await self._submit_samples(samples, options)
            except InputError as error:
                raise InputError(str(error).replace(f"{directory}{os.sep}", "")) from error

    async def _submit_samples(self, samples: RequestSamples, options: RouteOptions) -> bytes:
        return await self.batcher.submit(
            (samples, options), (samples.batch_key, options), len(samples.values)
        )

    def _route_batch(self, batch: Sequence[tuple[RequestSamples, RouteOptions]]) -> list[bytes]:
        requests = [samples for samples, _ in batch]
        result = self.router.route(self.parser.merge(requests), fine=True, **batch[0][1]._asdict())
        records = iter(build_route_records(result))
        bodies = ({"routes": list(islice(records, len(samples.values)))} for samples in requests)
        return [to_json(body, inf_nan_mode="null", fallback=_serialize_value) for body in bodies]


def _serialize_value(value: Any) -> Any:
    """Convert a user model's output that has no JSON representation."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
