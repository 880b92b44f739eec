"""The listening socket and the uvicorn server."""

import gc
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import uvicorn

from gatelab.routing.router import Router
from gatelab.routing.server.app import LOOPBACK_NAMES, create_app
from gatelab.samples import ImageList, Texts
from gatelab.utils.compute import use_threads
from gatelab.utils.errors import InputError


@contextmanager
def open_server(
    router: Router, host: str, port: int, token: str
) -> Iterator[tuple[uvicorn.Server, socket.socket, str]]:
    """Bind `host` and `port`, where port 0 selects a free one.

    Yields:
        A server that is not running yet, the socket to run it on, and its URL.

    Raises:
        InputError: The address cannot be bound.
    """
    _warm_up_encoder(router)
    family, url_host = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    app = create_app(router, token, (*LOOPBACK_NAMES, url_host))
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        reason = str(error).removesuffix(".")
        raise InputError(f"Cannot listen on {url_host}:{port}: {reason}. Choose another --port.") from error
    # One core is left to the event loop. torch's threads spin while they wait for a core that is busy.
    with listener, use_threads(max(1, torch.get_num_threads() - 1)), _freeze_heap():
        # asyncio sets this only on sockets that it creates. Without it, each response is delayed by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, ws="none"))
        yield server, listener, f"http://{url_host}:{listener.getsockname()[1]}"


@contextmanager
def _freeze_heap() -> Iterator[None]:
    """Exclude existing objects from garbage collection. A full scan of them stalls requests for 0.1 s."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _warm_up_encoder(router: Router) -> None:
    """Load a pretrained model now, so that its errors, which name local paths, never reach a client."""
    form = router.encoder.form
    if "text" in form.kinds:
        router.encoder(Texts(["text"]))
    elif "image" in form.kinds:
        router.encoder(ImageList([np.zeros(form.only_size or (32, 32), np.uint8)]))
