"""Generators and shrinking."""

import itertools
import json
import os
import threading
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, seed, settings

from dlconform.cases import codec, strategies
from dlconform.cases.codec import decode, encode
from dlconform.cases.families import FAMILIES, LAYOUTS
from dlconform.cases.generate import examples, pool
from dlconform.cases.model import Tensor
from dlconform.cases.shrink import shrink
from dlconform.cases.values import corner_elements
from dlconform.dtypes import ARITHMETIC, DTYPES, NUMERIC
from dlconform.engine.corpus import PROFILES, Corpus, fixed_cases
from dlconform.protocols.registry import PROTOCOLS
from dlconform.rules.catalogue import RULES

QUICK = settings(max_examples=200, database=None, deadline=None)
FEATURES = [*list(LAYOUTS)[1:], "null-strides"]


def generated(seed, rules, jobs=1):
    corpus = Corpus(seed, PROFILES["default"], threading.Event(), jobs)
    with closing(corpus):
        corpus.generate(rules)
        return {rule.cases: corpus.generated(rule.cases) for rule in rules}


@pytest.fixture(scope="module")
def default():
    drawn = generated(0, RULES.values())
    return {name: [*fixed_cases(name), *drawn.get(name, ())] for name in FAMILIES}


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "compact"])
def test_a_layout_family_varies_its_own_feature_alone_over_every_dtype(default, name):
    assert {case.traits - {"zero-dim"} | {name} for case in default[name]} == {frozenset({name})}
    assert all(name in case.traits for case in default[name])
    assert {case.dtype for case in default[name]} >= set(ARITHMETIC)
    assert {case.legacy for case in default[name]} == {False, True}


def test_the_default_profile_reaches_the_corners(default):
    assert {len(case.shape) for case in default["mixed"]} == set(range(7))
    features = ("permuted", "stepped", "negative-strides", "broadcast", "byte-offset", "misaligned")
    for pair in itertools.combinations(features, 2):
        assert any(set(pair) <= case.traits for case in default["mixed"]), pair
    kinds = {"compact", "offset", "zero-dim", "empty", "mixed", *features[:4]}
    assert kinds <= {case.layout for case in default["views"]}
    verbs = {verb for case in default["lifetimes"] for verb, _, _ in case.steps}
    assert verbs == {"pass", "view", "export", "offer", "drop", "collect", "make"}


def test_every_tensor_is_legal(default):
    for case in (case for cases in default.values() for case in cases if isinstance(case, Tensor)):
        in_capsule = PROTOCOLS["dlpack"].can_describe(case)
        assert not in_capsule or case.misalignment % case.type.alignment == 0, case
        assert "data" not in case.null or case.size == 0, case
        assert "shape" not in case.null or case.shape == (), case
        assert case.legal, case


def test_the_padding_of_a_drawn_tensor_lies_between_two_of_its_elements():
    for case in examples(strategies.padded_tensors(), 0, 300):
        assert any(step and n > 1 for n, step in zip(case.shape, case.steps, strict=True)), case


@pytest.mark.parametrize("first", FEATURES)
def test_any_two_features_give_legal_tensors(first):
    for second in FEATURES[FEATURES.index(first) :]:
        drawn = examples(strategies.tensors(frozenset({first, second})), 0, 25)
        assert [case for case in drawn if not case.legal] == []


@pytest.mark.parametrize(
    "case",
    [
        Tensor(shape=(), null=("data",)),
        Tensor(null=("shape",)),
        Tensor(strides=(1, 2), null=("strides",)),
        Tensor(legacy=True, read_only=True),
        Tensor(byte_offset=2),
    ],
)
def test_what_no_producer_may_lend(case):
    assert not case.legal


def test_the_families_share_one_pool_that_has_every_rank_and_dtype(default):
    shared = {(case.dtype, case.shape) for case in pool(0, PROFILES["default"])}
    assert len(shared) == PROFILES["default"]
    assert {len(shape) for _, shape in shared} == set(range(1, 7))
    assert {dtype for dtype, _ in shared} == set(NUMERIC)
    families = "compact", "permuted", "stepped", "broadcast", "misaligned", "padded", "tensors"
    drawn = [case for name in families for case in default[name] if case.generated]
    assert len(drawn) > 5 * len(shared)
    assert len({(case.dtype, case.shape) for case in drawn} - shared) == 0


def test_every_case_survives_json(default):
    for case in itertools.chain(*default.values()):
        assert decode(json.loads(json.dumps(encode(case)))) == case


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_the_corner_values_of_floats(name):
    values, info = DTYPES[name].decode(corner_elements(DTYPES[name])), np.finfo(name)
    numbers = values[~np.isnan(values)]
    assert {info.max, info.smallest_subnormal, np.inf, -np.inf} <= set(numbers)
    assert np.signbit(numbers[numbers == 0]).tolist() == [False, True]
    assert len({nan.tobytes() for nan in values[np.isnan(values)]}) >= 3


def test_the_seed_alone_decides_the_cases_whether_or_not_they_are_cached(
    default, monkeypatch, tmp_path
):
    monkeypatch.setenv("DLCONFORM_CACHE", str(tmp_path))
    rules = [RULES["layout.import.mixed"]]
    drawn = default["tensor-triples"][len(fixed_cases("tensor-triples")) :]
    assert generated(0, rules)["tensor-triples"] == drawn
    assert list(tmp_path.glob("cases-*/tensor-triples"))
    assert generated(1, rules)["tensor-triples"] != drawn


def test_sharing_the_drawing_among_processes_changes_no_case(default, monkeypatch):
    monkeypatch.setenv("DLCONFORM_CACHE", os.devnull)  # Nothing can be kept there.
    monkeypatch.setattr("dlconform.engine.generator._SHARE", 1)
    names = "tensor-triples", "stepped", "permuted"
    drawn = generated(0, [RULES[f"layout.import.{name}"] for name in ("mixed", *names[1:])], jobs=4)
    assert drawn == {name: default[name][len(fixed_cases(name)) :] for name in names}


@seed(0)
@settings(QUICK, max_examples=50)
@given(strategies.tensors(frozenset({"negative-strides", "stepped", "permuted", "byte-offset"})))
def test_any_reversed_tensor_shrinks_to_the_same_smallest(case):
    def fails(case):
        return "negative-strides" in case.traits

    assert shrink(case, fails) == (Tensor(shape=(2,), strides=(-1,)) if fails(case) else case)


def test_a_stored_case_keeps_its_name_for_the_other_thread():
    stored = {"kind": "tensor", "dtype": "float32", "shape": (2, 3), "elsewhere": "released"}
    assert codec.decode(stored).other_thread == "released"
    assert codec.encode(codec.decode(stored)) == stored
