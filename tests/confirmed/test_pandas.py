import pytest

from .marks import seen_in

pd = pytest.importorskip("pandas")


@seen_in(pd, "3.1.2")
def test_a_view_follows_an_assignment_but_not_an_addition():
    series = pd.Series([1.0])
    view = series.to_numpy()
    series.iloc[0] = 5
    series += 1
    assert (series.tolist(), view.tolist()) == ([6], [5])
