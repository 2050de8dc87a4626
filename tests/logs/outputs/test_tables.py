import pytest

from onlinectr.logs.outputs.csv_tables import as_text


@pytest.mark.parametrize("cell", ["=1+1", "+1+1", "-2+3", "@SUM(A1)", " =1", "\tx", "-1e5x"])
def test_a_formula_stays_text(cell):
    assert as_text(cell.encode()) == "'" + cell


@pytest.mark.parametrize("cell", ["-1", "+0.5", "-1,5", "-1e-3", "a=b", ""])
def test_other_cells_are_left_alone(cell):
    assert as_text(cell) == cell
