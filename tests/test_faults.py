"""Faults at random points lose nothing that had finished, leave no partial file, and a rerun recovers.

A fault point is one of a command's file system operations. The command runs in a fork, where the kernel's
file size limit simulates a full disk, and can also kill the process during a write.
"""

import errno
import hashlib
import io
import multiprocessing
import os
import random
import shutil
import signal
import sys
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest

import gatelab
from gatelab import InputError, Router
from gatelab.datamodules.downloads import Download
from gatelab.studies.study import Study
from tests.helpers import make_blob_suite
from tests.routing.helpers import FIVE, X, compare
from tests.studies.workbench import load_results

resource = pytest.importorskip("resource")

FAULT_POINT_COUNT = 2  # for each command and fault
FAULTS = ("kill", "kill in a write", "full disk", "read-only")
CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir")
pytestmark = pytest.mark.parametrize("fault", FAULTS)


def inject_fault(fault):
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "read-only":
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN if fault == "full disk" else signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))


def run_with_fault(command, directory, fault=None, fault_point=0):
    """Run `command(directory)` in a fork, with `fault` from `fault_point` on. Return the operation count."""
    context = multiprocessing.get_context("fork")
    reached, unexpected = context.RawValue("i", 0), context.SimpleQueue()

    def count_operation(event, arguments):
        changes = event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if changes and str(arguments[0]).startswith(str(directory)):
            reached.value += 1
            if fault and reached.value > fault_point:
                inject_fault(fault)

    def run_child():
        sys.stdout = sys.stderr = io.StringIO()
        sys.addaudithook(count_operation)
        try:
            command(directory)
        except Exception as error:
            if not (fault and isinstance(error, OSError | InputError)):  # these reach a user as one line
                unexpected.put(repr(error))

    (process := context.Process(target=run_child)).start()
    process.join()
    assert unexpected.empty(), f"{fault} at fault_point {fault_point}: {unexpected.get()}"
    return reached.value


def run_with_random_faults(command, fault, tmp_path, start=None):
    """Return the output directory of a run without a fault, and those of several runs with `fault`."""

    def create_directory(name):
        return shutil.copytree(start, tmp_path / name) if start else tmp_path / name

    count = run_with_fault(command, expected := create_directory("expected"))
    fault_points = random.Random(fault).sample(range(count), min(FAULT_POINT_COUNT, count))
    for fault_point in fault_points:
        assert (
            run_with_fault(command, create_directory(f"fault-{fault_point}"), fault, fault_point)
            > fault_point
        )
    return expected, [tmp_path / f"fault-{fault_point}" for fault_point in fault_points]


def compute_routes(router):
    return Router.load(router).route(X[::40]).columns()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return compare(tmp_path_factory.mktemp("study"), gate="centroid,knn")


@pytest.fixture(scope="module")
def router(study, tmp_path_factory):
    return gatelab.export(study, tmp_path_factory.mktemp("router"), gate="centroid", quiet=True)


def test_sweep_recovers_from_a_fault(tmp_path, fault):
    def run_sweep(directory):
        keys = {"gate": "centroid", "seed": 0, "jobs": 1, "end_to_end": False, "quiet": True}
        assert not gatelab.sweep(suite=make_blob_suite(samples=40, spread=4.0), out=directory, **keys).failed

    run_sweep(tmp_path / "first")  # so that no fork has to import anything
    expected, directories = run_with_random_faults(run_sweep, fault, tmp_path)
    for directory in directories:
        finished = {file: file.read_bytes() for file in directory.glob("trials/[!.]*/*")}
        if (directory / "study.json").exists():
            assert all(trial in load_results(expected) for trial in load_results(directory))
        run_sweep(directory)
        assert load_results(directory) == load_results(expected) and len(Study(directory).load_records()) == 2
        assert all(file.read_bytes() == content for file, content in finished.items())


def test_export_recovers_from_a_fault(study, tmp_path, fault):
    def export(directory):
        gatelab.export(study, directory / "router", gate="knn", quiet=True)

    expected, directories = run_with_random_faults(export, fault, tmp_path)
    for directory in directories:
        if not (directory / "router").exists():
            export(directory)
        assert compute_routes(directory / "router") == compute_routes(expected / "router")


def test_replacing_export_recovers_from_a_fault(study, router, tmp_path, fault):
    export = partial(gatelab.export, study, gate="knn", replace=True, quiet=True)
    expected, directories = run_with_random_faults(export, fault, tmp_path, router)
    for directory in directories:
        assert compute_routes(directory) in (compute_routes(router), compute_routes(expected))
        assert compute_routes(export(directory)) == compute_routes(expected) != compute_routes(router)


def test_add_recovers_from_a_fault(router, tmp_path, fault):
    def add(directory):
        gatelab.add(directory, "new", FIVE["expert_3"][0], quiet=True)

    expected, directories = run_with_random_faults(add, fault, tmp_path, router)
    for directory in directories:
        if compute_routes(directory) == compute_routes(router):
            add(directory)
        assert compute_routes(directory) == compute_routes(expected) != compute_routes(router)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A zip file on loopback, and the content of its one member."""
    directory, content = tmp_path_factory.mktemp("publisher"), np.random.default_rng(0).bytes(200_000)
    with zipfile.ZipFile(directory / "data.zip", "w") as zipped:
        zipped.writestr("inner/rows.bin", content)
    checksum = hashlib.md5((directory / "data.zip").read_bytes()).hexdigest()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield Download(f"http://127.0.0.1:{server.server_port}/data.zip", f"md5:{checksum}"), content
        server.shutdown()


def test_download_recovers_from_a_fault(archive, tmp_path, fault, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    download, content = archive
    unpack = partial(download.unpack, members=["inner/rows.bin"])
    unpack(tmp_path / "first")
    for directory in run_with_random_faults(unpack, fault, tmp_path)[1]:
        assert unpack(directory)[0].read_bytes() == content
