import pytest

from tests.studies.workbench import Workbench, skip_page


@pytest.fixture
def bench(tmp_path, monkeypatch):
    skip_page(monkeypatch)
    bench = Workbench(tmp_path)
    yield bench
    bench.clear_fault("hold")
