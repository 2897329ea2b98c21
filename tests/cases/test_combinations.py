"""Every profile runs all pairs of dimensions, and so finds faults that need two things at once."""

from itertools import combinations, product

import pytest

from dlconform.cases import triples
from dlconform.cases.covering import pairwise
from dlconform.cases.families import FAMILIES
from dlconform.cases.limits import Limits
from dlconform.cases.model import Native, Tensor
from dlconform.cases.shrink import shrink
from dlconform.cases.spaces import TENSORS, VIEWS
from dlconform.dtypes import NUMERIC
from dlconform_reports.bugs import bugs
from dlconform_reports.model import Verdict
from support import examine, findings, run_script, shows_its_fault

SIZES = (3, 6, 14, 2, 4, 1, 3)
DLPACK = {"protocols": ["dlpack"], "jobs": 1}


def pairs_in(points):
    return {pair for point in points for pair in combinations(enumerate(point), 2)}


def cases_of(space):
    dimensions = space.dimensions
    for point in pairwise(tuple(map(len, dimensions.values()))):
        values = (each[at] for each, at in zip(dimensions.values(), point, strict=True))
        yield space.build(**dict(zip(dimensions, values, strict=True)))


def test_few_points_cover_every_pair_and_fewer_have_the_costly_value():
    points = pairwise(SIZES)
    assert pairs_in(points) == pairs_in(product(*map(range, SIZES)))
    assert len(points) < 1.25 * 14 * 6
    assert sum(point[0] == 2 for point in points) < 1.25 * 14


def test_a_masking_value_hides_no_pair_and_a_dropped_one_is_not_used():
    masking, dropped = frozenset({(4, 1), (3, 1)}), frozenset({(2, 5)})
    points = pairwise(SIZES, masking, dropped)
    every = {pair for pair in pairs_in(product(*map(range, SIZES))) if dropped.isdisjoint(pair)}
    clear = (point for point in points if masking.isdisjoint(enumerate(point)))
    assert pairs_in(clear) == {pair for pair in every if masking.isdisjoint(pair)}
    assert every - pairs_in(points) == {((3, 1), (4, 1))}


@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].space])
def test_every_point_is_a_case_that_can_exist(name):
    for case in cases_of(FAMILIES[name].space):
        assert case.legal if isinstance(case, Tensor) else case.final_shape is not None


@pytest.mark.parametrize("space", [TENSORS.only(axes=("wide",)), VIEWS.only(axes=("wide",))])
def test_every_dtype_passes_each_threshold(space):
    shapes = {(case.dtype, getattr(case, "final_shape", case.shape)) for case in cases_of(space)}
    for dtype in NUMERIC:
        extents = [max(shape) for each, shape in shapes if each == dtype]
        assert min(extents) < 16 and any(2**8 < n < 2**9 for n in extents) and max(extents) > 2**16


@pytest.mark.parametrize(
    ("variant", "rule", "kind", "says"),
    [
        ("large-float16-is-copied", "aliasing.import.copy-false", "copied", "float16 ("),
        ("short-strides", "layout.import.mixed", "wrong-values", "65536"),
        ("short-extents", "layout.export.values", "wrong-shape", "float32 (256,)"),
        ("strided-bools", "layout.import.mixed", "wrong-values", "bool (2,), strides"),
        (
            "read-only-and-reversed",
            "layout.import.mixed",
            "wrong-values",
            "(-1,) elements, read-only",
        ),
        ("half-aligned-complex", "layout.import.misaligned", "wrong-values", "(1,), 8 bytes past"),
        ("picky-and-wrong-on-large-int16", "layout.import.mixed", "wrong-values", "int16 ("),
        ("shares-strided-views", "aliasing.export.copy-true", "shared", "broadcast"),
        ("keeps-for-a-device", "aliasing.export.copy-true", "shared", "device own"),
        ("views-lose-the-flag", "writability.export.flag", "flag-missing", "broadcast"),
        ("imports-leave-broadcast", "layout.export.values", "wrong-values", "made by imported"),
        ("leaks-on-other-threads", "ownership.import.releases-once", "leak", "on another thread"),
        ("null-strides-lose-the-offset-at-rank-4", "layout.import.mixed", "wrong-values", "NULL"),
        ("offset-views-of-rank-4-lose-their-sign", "layout.export.values", "wrong-values", "::-1"),
        ("keeps-for-a-device-in-a-legacy-transpose", "aliasing.export.copy-true", "shared", "own"),
    ],
)
def test_the_quickest_profile_finds_a_combination(variant, rule, kind, says, tmp_path):
    [finding] = findings(examine(variant, rule, **DLPACK))
    assert finding.kind == kind and says in finding.input, finding.input
    assert len(finding.repro) < 10_000
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path, variant)), finding.repro
    assert run_script(finding.repro, tmp_path).returncode == 0


def test_any_three_of_rank_strides_offset_and_capsule_meet():
    points = {
        (
            len(case.shape),
            case.traits - {"byte-offset", "misaligned"},
            (case.byte_offset, case.misalignment),
            (case.legacy, case.read_only),
        )
        for case in triples.tensors()
        if len(case.shape) > 1
    }
    values = [set(each) for each in zip(*points, strict=True)]
    assert list(map(len, values)) == [3, 8, 3, 3]
    for axes in combinations(range(4), 3):
        met = {tuple(point[axis] for axis in axes) for point in points}
        assert met == set(product(*(values[axis] for axis in axes)))
    assert all(case.legal for case in triples.tensors())


@pytest.mark.parametrize("variant", ["strided-bools", "half-aligned-complex"])
def test_a_combination_that_many_rules_meet_is_one_cause(variant):
    rules = "layout.import.mi*", "aliasing.import.copy-true", "*.protected-pages"
    assert len(bugs(examine(variant, *rules, **DLPACK))) == 1


def test_a_result_says_which_dimensions_it_covered():
    [result] = examine("only-compact", "layout.import.mixed", **DLPACK).results
    assert result.verdict is Verdict.PASS
    assert result.dimensions["size"] == ["large", "medium", "small"]
    assert result.dimensions["dtype"] == sorted(NUMERIC)
    assert "released on another" in result.dimensions["thread"]
    assert "misaligned" in result.dimensions["layout"]
    assert "stepped" not in result.dimensions["layout"]


def test_a_broadcast_view_shrinks_to_its_threshold():
    case = Native(shape=(9, 1), views=(("broadcast", (9, 65541)),))
    assert shrink(case, lambda each: each.final_shape[-1] > 300).final_shape == (1, 301)


@pytest.mark.parametrize(
    ("limits", "case", "fitted"),
    [
        (Limits((1,)), Tensor(), Tensor(shape=(6,))),
        (Limits((1,)), Tensor(strides=(1, 2)), Tensor(strides=(1, 2))),
        (Limits((2, 3)), Native(shape=(2, 3, 4, 5)), Native(shape=(6, 4, 5))),
        (Limits((2,)), Tensor(shape=(2,), strides=(-1,)), Tensor(shape=(1, 2), strides=(2, -1))),
        (Limits(dtype="uint8"), Native(), Native("uint8")),
        (Limits(dtype="int64"), Tensor(misalignment=4), Tensor(misalignment=4)),
    ],
)
def test_a_case_is_fitted_to_a_limited_library(limits, case, fitted):
    assert limits.fitted(case) == fitted
