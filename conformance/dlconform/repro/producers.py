"""Puts something smaller in the place of the reference's producers.

That is the array itself, a namespace with one protocol, or NumPy's own capsule with a field
overwritten.
"""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from dlconform.reference.structs import DLTensor, Legacy, Versioned
from dlconform.repro.syntax import (
    changed,
    deleted_by,
    expression,
    mentions,
    needing,
    unused_name,
    value_of,
)
from dlconform.scenario.steps import Step, StepKind

CTYPES = "import ctypes as ct"
GET_POINTER = "ct.pythonapi.PyCapsule_GetPointer"
_CLASS = """\
class Producer:
    def __dlpack_device__(self):
        return {}, {}
    def __dlpack__(self, **keywords):
{}
        return capsule"""
_NAMESPACE = "from types import SimpleNamespace"
_EXACT_BUFFER = """\
def exact_buffer(array):
    '''Make a memoryview with the array's own strides, which `memoryview(array)` would tidy.'''
    py_buffer, strides = (ct.c_void_p * 10)(), array.ctypes.strides
    ct.pythonapi['PyObject_GetBuffer'](ct.py_object(array), py_buffer, 0x1C)
    py_buffer[7] = ct.addressof(strides)
    make = ct.PYFUNCTYPE(ct.py_object, ct.c_void_p)(('PyMemoryView_FromBuffer', ct.pythonapi))
    return make(py_buffer)"""
_TYPES = {"ndim": "c_int32", "code": "c_uint8", "bits": "c_uint8", "lanes": "c_uint16"}
_TYPES |= {"device": "c_int32", "version": "c_uint32"}
_EXPORTERS = {f"{each}Exporter" for each in ("", "Malformed", "NullDeleter", "Foreign", "Future")}
_OPTIONS = {"version", "read_only", "shape", "strides", "data", "byte_offset", "field", "value"}
_OPTIONS |= {"device"}


def with_bare_arrays(steps: list[Step], *, exports: bool) -> list[Step]:
    """Offer the array itself, where a wrapper showed only one of its protocols.

    If the array's `exports` are on trial, NumPy must be left no other protocol to choose.
    """

    def change(node: ast.AST) -> ast.AST:
        match node:
            case ast.Call(ast.Name("OnlyDLPack"), [array]):
                return array
            case ast.Call(ast.Name("OnlyInterface" | "OnlyArrayMethod" | "ArrayLike"), [array]) if (
                not exports
            ):
                return array
        return node

    return [changed(step, change) for step in steps]


def with_exact_strides(steps: list[Step]) -> list[Step]:
    """Offer buffers with the strides that the case gave. NumPy's tidies those that no read uses."""

    def change(node: ast.AST) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Buffer"), [array], []):
                return ast.Call(ast.Name("exact_buffer"), [array], [])
        return node

    return needing((CTYPES, _EXACT_BUFFER), steps, change)


def with_namespaces(steps: list[Step]) -> list[Step]:
    """Offer a protocol by a `SimpleNamespace`, in place of a class."""
    deleted = deleted_by(steps)

    def change(node: ast.AST) -> ast.AST:
        match node:
            case ast.Call(ast.Name("OnlyDLPack"), [ast.Name(x)]):
                members = f"__dlpack__={x}.__dlpack__, __dlpack_device__={x}.__dlpack_device__"
            case ast.Call(ast.Name("HostCapsule"), [capsule]):
                members = f"__dlpack__=lambda **_: {ast.unparse(capsule)}"
            # An interface has only an address, so the variable must keep the memory alive.
            case ast.Call(ast.Name("Interface" | "OnlyInterface"), [ast.Name(x)], keywords) if (
                x not in deleted
            ):
                entries = {each.arg: ast.unparse(each.value) for each in keywords}
                if entries.pop("read_only", "") == "True":
                    entries.setdefault("data", f"({x}.ctypes.data, True)")
                more = "".join(f", {key}={value}" for key, value in entries.items())
                members = f"__array_interface__=dict({x}.__array_interface__{more})"
            case _:
                return node
        return expression(f"SimpleNamespace({members})")

    return needing((_NAMESPACE,), steps, change)


def with_numpys_capsule(steps: list[Step], *, own: tuple[int, ...], versioned: bool) -> list[Step]:
    """Overwrite fields of NumPy's capsule, where the reference built a whole one.

    `own` is the DLDataType that NumPy gives the array. An object's capsule is `versioned` or not,
    whatever the consumer asks for.
    """
    # A consumer may leave a copy to its producer, which would then have to make one.
    if any("copy=" in step.code.replace("copy=False", "") for step in steps):
        return steps
    for at, step in enumerate(steps[:-1]):
        match step.targets, value_of(step):
            case [_], ast.Call(ast.Name(kind), [ast.Name(array), dtype], keywords) if (
                kind in _EXPORTERS and {k.arg for k in keywords} <= _OPTIONS and not step.thread
            ):
                try:
                    options = {str(each.arg): ast.literal_eval(each.value) for each in keywords}
                    fields = _fields(kind, options, ast.literal_eval(dtype), own)
                except ValueError:
                    return steps
                if "version" in fields and steps[-1].kind is not StepKind.CHECK:
                    fields["shape"] = None  # It stands for the guard page that killed the process.
                if array in deleted_by(steps) or {"capsule", "address"} & {*mentions(steps)}:
                    return steps
                return _replaced(steps, at, array, fields, options, versioned)
    return steps


def with_read_only_array(steps: list[Step]) -> list[Step]:
    """Offer a read-only NumPy array, where the reference set only that flag."""
    for at, step in enumerate(steps):
        match value_of(step):
            case ast.Call(ast.Name("Exporter"), [ast.Name(array), _], [flag]) if (
                ast.unparse(flag) == "read_only=True"
            ):
                freeze = Step(StepKind.DO, f"{array}.setflags(write=False)")
                return [*steps[:at], freeze, replace(step, code=array), *steps[at + 1 :]]
    return steps


def without_counter(steps: list[Step]) -> list[Step]:
    """Lend without counting the releases, if no step looks at the count."""
    for at, step in enumerate(steps):
        match step.targets, value_of(step):
            case [name], ast.Call(ast.Name("CtypesReleaseCounter"), [], []):
                lend = f"lend={name}.lend"
                rest = [changed(each, partial(_without_keyword, lend)) for each in steps[at + 1 :]]
                return steps if name in mentions(rest) else [*steps[:at], *rest]
    return steps


def _without_keyword(keyword: str, node: ast.AST) -> ast.AST:
    if isinstance(node, ast.Call):
        node.keywords = [each for each in node.keywords if ast.unparse(each) != keyword]
    return node


def _fields(
    kind: str, options: dict[str, Any], dtype: tuple[int, ...], own: tuple[int, ...]
) -> dict[str, Any]:
    """Give the fields in which the reference's capsule differs from NumPy's."""
    parts = zip(("code", "bits", "lanes"), dtype, own, strict=True)
    fields: dict[str, Any] = {name: value for name, value, numpys in parts if value != numpys}
    fields |= {n: options[n] for n in ("data", "byte_offset", "shape", "strides") if n in options}
    if options.get("shape"):
        fields["ndim"] = len(options["shape"])
    if "field" in options:
        fields[options["field"]] = options["value"]
    if options.get("read_only"):
        fields["flags"] = 1
    if "device" in options:
        fields["device"] = options["device"][0]
    if kind == "FutureExporter":
        if options["version"][0] == 1:
            raise ValueError("only the major version can be overwritten")
        fields |= {"version": options["version"][0]}
    return fields | ({"deleter": None} if kind == "NullDeleterExporter" else {})


def _replaced(
    steps: list[Step],
    at: int,
    array: str,
    fields: dict[str, Any],
    options: dict[str, Any],
    versioned: bool,
) -> list[Step]:
    step, rest = steps[at], steps[at + 1 :]
    [name] = step.targets
    calls = [
        node
        for each in rest
        for node in ast.walk(ast.parse(each.code))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == f"{name}.__dlpack__"
    ]
    users = [each.code.removeprefix("raised(lambda") for each in rest if name in mentions([each])]
    is_once = mentions(rest).count(name) == 1 and "lambda" not in users[0]
    is_bare = is_once and len(calls) == 1
    versioned = bool(calls[0].keywords) if is_bare else versioned or "flags" in fields
    versioned = versioned and options.get("version", True) is not None
    if {"flags", "version"} & fields.keys() and not versioned:
        return steps
    arrays = {
        field: unused_name(field, mentions(steps))
        for field, value in fields.items()
        if isinstance(value, tuple | list)
    }
    start = [f"{arrays[n]} = (ct.c_int64 * {len(fields[n])})(*{fields[n]})" for n in arrays]
    start += [f"{GET_POINTER}.restype = ct.c_void_p"] if fields else []
    lines = "\n".join(_making(array, fields, arrays, versioned))
    if is_bare:
        call, capsule = ast.unparse(calls[0]), ast.Name("capsule")
        rest = [changed(s, lambda n: capsule if ast.unparse(n) == call else n) for s in rest]
        start.append(lines)
    elif is_once:
        device = tuple(options.get("device", (1, 0)))
        members = f"__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: {device}"
        start.append(lines)
        offer = replace(step, code=f"SimpleNamespace({members})", needs=(*step.needs, _NAMESPACE))
        rest = [offer, *rest]
    else:
        start.append(_CLASS.format(*options.get("device", (1, 0)), textwrap.indent(lines, " " * 8)))
        rest = [replace(step, code="Producer()"), *rest]
    made = (Step(StepKind.SETUP, code, needs=(*step.needs, CTYPES)) for code in start)
    return [*steps[:at], *made, *rest]


def _making(
    array: str, fields: dict[str, Any], arrays: dict[str, str], versioned: bool
) -> Iterator[str]:
    struct, name = (Versioned, b"dltensor_versioned") if versioned else (Legacy, b"dltensor")

    def place(field: str) -> str:
        if hasattr(DLTensor, field):
            offset = struct.dl_tensor.offset + getattr(DLTensor, field).offset
        else:
            offset = getattr(struct, field).offset
        address = f"address + {offset}" if offset else "address"
        return f"ct.{_TYPES.get(field, 'c_uint64')}.from_address({address}).value"

    yield f"capsule = {array}.__dlpack__({'max_version=(1, 0)' if versioned else ''})"
    if fields:
        yield f"address = {GET_POINTER}(ct.py_object(capsule), {name!r})"
    if {"version", "shape"} <= fields.keys():
        yield "# Another major version has other fields, so a consumer may find anything in them."
    if "byte_offset" in fields and "data" not in fields:
        yield f"{place('data')} -= {fields['byte_offset']}  # data"
    for field, value in fields.items():
        code = f"ct.addressof({arrays[field]})" if field in arrays else value or 0
        yield f"{place(field)} = {code}  # {field}"
