"""A damaged or malformed file gets a clear error, and one that loads is safe to compile."""

import copy
import json
import sys

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import fnad
from fnad.backends import execution
from fnad.core.program import all_nodes
from fnad.errors import FnadError, InvalidProgramError, UnsupportedError
from fnad.graph.saving import container
from fnad.scipy import linalg as scipy_linalg
from tests.graph import model

BYTES = model.SAMPLE.read_bytes()
TEXT, TENSORS, _ = container.read(model.SAMPLE)
often = settings(max_examples=settings().max_examples * 12)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("bad") / "bad.fnad"


def load_document(path, document, tensors=TENSORS, **metadata):
    """Load a file whose checksum is right, whatever else is not."""
    text = document if isinstance(document, str) else json.dumps(document)
    fields = {"format": "fnad", "version": "1", "sha256": container.checksum(text, tensors)}
    safetensors.numpy.save_file(tensors, path, fields | {"graph": text} | metadata)
    return fnad.load(path)


@often
@given(st.integers(0, 8 * len(BYTES) - 1) | st.integers(-3200, 127))
def test_a_flipped_bit(path, bit):
    damaged = bytearray(BYTES)
    damaged[bit // 8] ^= 1 << bit % 8
    path.write_bytes(damaged)
    with pytest.raises(InvalidProgramError, match=r"bad\.fnad cannot be loaded"):
        fnad.load(path)


@given(st.integers(-40, len(BYTES) - 1).map(lambda size: BYTES[:size]) | st.binary())
def test_truncated_or_random_bytes(path, content):
    path.write_bytes(content)
    with pytest.raises(InvalidProgramError, match="truncated"):
        fnad.load(path)


def test_files_of_other_kinds(path):
    with pytest.raises(InvalidProgramError, match=r"version 3.*upgrade"):
        load_document(path, TEXT, version="3")
    with pytest.raises(InvalidProgramError, match="unknown operation 'scan'"):
        load_document(path, TEXT, version="2")
    with pytest.raises(InvalidProgramError, match="no fnad graph"):
        load_document(path, TEXT, format="pt")
    with pytest.raises(InvalidProgramError, match="not a regular file"):
        fnad.load(path.parent)
    with pytest.raises(InvalidProgramError, match="nesting"):
        load_document(path, "[" * 100_000)
    with path.open("wb") as file:
        file.write((2**27).to_bytes(8, "little"))
        file.truncate(2**28)
    with pytest.raises(InvalidProgramError, match="bytes of header"):
        fnad.load(path)


def first(document, operation):
    nodes = (node for program in document["programs"] for node in program["nodes"])
    return next(node for node in nodes if node["operation"] == operation)


@pytest.mark.parametrize(
    ("operation", "field", "value", "text"),
    [
        ("contract", "operation", "os.system", "unknown operation 'os.system'"),
        ("contract", "operands", [0, 10**6], "cycle"),
        ("contract", "operands", [0, -1], "cycle"),
        ("contract", "operands", [0, True], "operand is malformed"),
        ("contract", "operands", [0], "does not fit"),
        ("contract", "results", [["float64", 2, 4]], "should give"),
        ("contract", "results", [["float64", 2, -3]], "type is malformed"),
        ("contract", "results", [["float64", 0, 2**40, 2**40]], "bytes in one array"),
        ("contract", "results", [["float64", *[1] * 65]], "64 axes"),
        ("contract", "results", [["object", 2, 3]], "dtype is malformed"),
        ("contract", "parameters", {}, "takes the parameters"),
        ("contract", "donate", True, "takes the parameters"),
        ("sum", "axes", [False], "axes of sum is malformed"),
        ("sum", "axes", [{"float": "0x0p+0"}], "axes of sum is malformed"),
        ("sum", "axes", [-1], "does not fit"),
        ("argmax", "axis", False, "axis of argmax is malformed"),
        ("convert", "dtype", "float64", "dtype of convert is malformed"),
        ("index", "key", [9, {"range": [0, 3, 1]}], "does not fit"),
        ("index", "key", [0, {"range": [0, 2**70, 1]}], "does not fit"),
        ("scan", "length", 2**64, "length of scan is malformed"),
        ("scan", "body", {"program": 99}, "cycle"),
        ("custom_call", "rule", ["vjp"], "unknown form"),
        ("opaque_call", "types", [[[True], {"dtype": "float64"}]], "types of opaque_call"),
        ("opaque_call", "operands", [0], "operands of the opaque call"),
        ("opaque_call", "site", ["set"], "opaque call sample_exp is malformed"),
    ],
)
def test_a_malformed_node(path, operation, field, value, text):
    document = json.loads(TEXT)
    node = first(document, operation)
    (node if field in node else node["parameters"])[field] = value
    with pytest.raises(InvalidProgramError, match=text):
        load_document(path, document)


@pytest.mark.parametrize(("calls", "text"), [(1, "levels of nesting"), (4, "operations")])
def test_programs_that_nest_without_end(path, calls, text):
    def caller(number):
        call = {"operation": "call", "parameters": {"program": {"program": number}}}
        nodes = [call | {"operands": [], "results": []}] * calls
        return {"inputs": [], "nodes": nodes, "outputs": []}

    programs = [{"inputs": [], "nodes": [], "outputs": []}, *map(caller, range(100))]
    with pytest.raises(InvalidProgramError, match=f"limit of .* {text}"):
        load_document(path, json.loads(TEXT) | {"programs": programs})


def test_programs_that_nothing_uses_count_towards_the_limit(path, monkeypatch):
    monkeypatch.setattr("fnad.graph.saving.programs.MOST_VALUES", 10_000)
    document, unused = json.loads(TEXT), {"inputs": [["bool"]] * 4000, "nodes": [], "outputs": []}
    document["programs"][-1:-1] = [unused]
    load_document(path, document)
    document["programs"][-1:-1] = [unused] * 2
    with pytest.raises(InvalidProgramError, match=r"limit of .* operations"):
        load_document(path, document)


def test_booleans_must_be_zero_or_one(path):
    document = json.loads(TEXT)
    document["tensors"]["flag"] = ["bool", 1]
    with pytest.raises(InvalidProgramError, match="not 0 or 1"):
        load_document(path, document, TENSORS | {"flag": np.uint8([2]).view(bool)})


def test_a_module_that_the_file_names_is_not_imported(path, monkeypatch):
    path.with_name("bystander.py").touch()
    monkeypatch.syspath_prepend(path.parent)
    graph = load_document(path, TEXT.replace("tests.graph.model", "bystander"))
    assert graph.parameters["layers"][0].w.shape == (2, 3) and "bystander" not in sys.modules


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize("pivot", [-9, 10**6])
def test_pivots_from_a_file_are_checked(path, size, pivot):
    a = np.eye(size)
    fnad.trace(lambda b: scipy_linalg.lu_solve((a, np.zeros(size, "i4")), b), a).save(path)
    text, tensors, _ = container.read(path)
    (pivots,) = (array for array in tensors.values() if array.dtype == np.int32)
    pivots[1] = pivot
    with pytest.raises(FnadError, match="pivot"):
        load_document(path, text, tensors)(a)


def places(data, path=()):
    """The path to each part of a JSON document, and that part."""
    items = (
        data.items() if isinstance(data, dict) else enumerate(data) if type(data) is list else ()
    )
    for key, item in items:
        if key != "source":
            yield (*path, key), item
            yield from places(item, (*path, key))


PLACES, PARTS = zip(*places(json.loads(TEXT)))
ATOMS = st.sampled_from([None, True, -1, 0, 1, 2, 3, 2**31, 2**63, 0.5, "", "int64", [], {}])
REPLACEMENTS = ATOMS | st.sampled_from(PARTS) | st.sampled_from(sorted(fnad.registry.primitives))


def mutated(edits):
    document = json.loads(TEXT)
    for (*steps, last), value in sorted(edits, key=lambda edit: -len(edit[0])):
        owner = document
        for step in steps:
            owner = owner[step]
        owner[last] = copy.deepcopy(value)
    return document


@often
@given(st.lists(st.tuples(st.sampled_from(PLACES), REPLACEMENTS), min_size=1, max_size=2))
def test_a_mutated_document_is_refused_or_is_a_whole_graph(path, edits):
    try:
        graph = load_document(path, mutated(edits))
    except (InvalidProgramError, UnsupportedError):
        return
    assert str(graph).startswith("def ") and len(graph.nodes) == len(graph._program.nodes)
    graph.save(path)
    assert fnad.load(path).inputs == graph.inputs


NUMBERS = [
    place
    for place, part in zip(PLACES, PARTS)
    if place[0] == "programs" and type(part) in (int, bool) and "results" not in place
]


@pytest.mark.slow
@often
@given(st.sampled_from(NUMBERS), st.integers(-1, 6) | st.booleans())
def test_native_code_for_a_mutated_program_agrees_with_numpy(path, place, number):
    try:
        program = load_document(path, mutated([(place, number)]))._program
    except (InvalidProgramError, UnsupportedError):
        return
    if loops(program) != loops(fnad.load(model.SAMPLE)._program):
        return  # It may never end.
    args = [np.ones(type_.shape, type_.dtype) for type_ in program.input_types]
    try:
        want = program(*args)
    except FnadError as error:
        with pytest.raises(type(error)):
            execution.run(program, *args)
        return
    for got, expected in zip(execution.run(program, *args), want, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def loops(program):
    nodes = (
        node
        for node in all_nodes(program)
        if node.primitive.name == "loop" and node.params["length"] is None
    )
    return [str(part) for node in nodes for part in node.subprograms()]
