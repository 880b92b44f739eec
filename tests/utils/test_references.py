import copy
import sys
from types import ModuleType

import pytest

from gatelab.utils import references
from gatelab.utils.errors import InputError

CELL = """
from gatelab import Gate

SCALE = 2

def helper(x):
    return SCALE * x

class Mine(Gate):
    def __init__(self, shape, k: int = 1):
        super().__init__(shape)

    def forward(self, x):
        return -helper(x)
"""


def define_in_cell(cell, name, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    exec(compile(cell, name, "exec"), vars(notebook))
    return notebook.Mine


def test_running_a_cell_again_is_no_change_of_code(monkeypatch):
    first = references.compute_source_digest(define_in_cell(CELL, "<cell 1>", monkeypatch))
    again = define_in_cell(f"# a remark\n{CELL}", "<cell 2>", monkeypatch)
    copy.copy(again.__new__(again))  # this adds an attribute to the class
    assert references.compute_source_digest(again) == first
    for old, new in [("-helper", "helper"), ("= 2", "= 3"), ("SCALE *", "SCALE +"), ("= 1", "= 5")]:
        assert (
            references.compute_source_digest(define_in_cell(CELL.replace(old, new), "<cell 1>", monkeypatch))
            != first
        )


def test_a_misspelt_name_is_matched_whatever_its_case(tmp_path):
    (tmp_path / "mine.py").write_text("Linear = Train = 1")
    with pytest.raises(InputError, match="Did you mean 'Linear'"):
        references.load_reference(f"{tmp_path}/mine.py:Lin")
