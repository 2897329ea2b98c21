"""The adapter interface: how the suite drives one framework.

An adapter calls the framework as its users do. It never judges, and never works around a fault.
Repro scripts quote its methods, so keep each to a line or two that stand on the module's imports.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from dlconform.reference.producers import OnlyInterface
from dlconform.reference.table import table_export

__all__ = [
    "Adapter",
    "CannotExpress",
    "computes",
    "everyday",
    "exports",
    "grows",
    "imports",
    "in_place",
    "inexpressible",
    "lazy_view",
    "moves_storage",
    "only_reads",
    "out_of_place",
    "promises",
    "reshapes",
    "source",
    "unexportable",
]

#: The protocols for which an adapter has a standard export route.
DLPACK, TABLE, BUFFER = "dlpack", "dlpack-c", "buffer"
INTERFACE, CUDA_INTERFACE = "array-interface", "cuda-array-interface"
ARRAY_METHOD = "array-method"

#: The environment variable that names a folder which all workers share for the length of a run.
SCRATCH = "DLCONFORM_SCRATCH"

#: The methods of `Adapter` and `CudaAdapter` that have no default, and may be left out.
OPTIONAL_METHODS = (
    *("make", "read", "compute", "wait", "freeze", "index", "permute", "broadcast"),
    *("stream", "new_stream", "use_stream", "bind", "copy", "duplicate", "bytes_in_use"),
    *("make_on", "make_pinned", "make_managed", "make_pooled"),
)

Method = TypeVar("Method", bound=Callable[..., Any])
ArgumentForm = Literal["object", "any-object", "capsule", "legacy-capsule", "ndarray", "bytes"]
Use = Literal["wraps", "copies", "calls", "borrows"]
PromiseKind = Literal["never-copies", "always-copies", "writable", "converts", "device", "none"]
KeywordValue = bool | str | None


class CannotExpress(Exception):
    """Says that the framework has no way to make or show an array. That is not a refusal."""


@dataclass(frozen=True)
class Promise:
    """What a route promises when one of its keywords has a certain value."""

    kind: PromiseKind
    keyword: str
    #: For a dtype or a device, the rule chooses the value.
    value: KeywordValue = None


@dataclass(frozen=True)
class Route:
    """One public way into or out of a framework."""

    side: Literal["import", "export"]
    protocol: str
    name: str
    #: The adapter's method. There is none where the protocol implements the route itself.
    method: str = ""
    #: The form in which the array is passed.
    form: ArgumentForm = "object"
    keywords: tuple[str, ...] = ()
    use: Use = "wraps"
    #: Whether the route is meant to give a read-only array, whatever it is given.
    read_only: bool = False
    #: Whether it gets only listed cases, and only under the rules that suit every call.
    minor: bool = False
    promises: tuple[Promise, ...] = ()

    @property
    def bare(self) -> bool:
        """Whether a capsule changes hands, so that the framework has no say in `__dlpack__`."""
        return self.form in ("capsule", "legacy-capsule")

    def fits(self, into: Route) -> bool:
        """Say whether this export goes straight into a route. A capsule needs one that takes it."""
        if self.form == "capsule":
            return into.form == "capsule"
        return into.bare or not self.bare

    def connects_to(self, into: Route) -> bool:
        """Say whether it fits, for a user who will wrap a legacy capsule in an object."""
        return self.fits(into) or self.form == "legacy-capsule"


def _mark(method: Method, *marks: Route | str) -> Method:
    method.__dict__.setdefault("dlconform", []).extend(marks)
    return method


def imports(
    protocol: str,
    name: str,
    *,
    takes: ArgumentForm = "object",
    keywords: tuple[str, ...] = (),
    use: Use = "wraps",
    read_only: bool = False,
    minor: bool = False,
) -> Callable[[Method], Method]:
    """Mark `method(self, x, **keywords)` as an import route. What `x` is depends on `takes`:

    - "object": the exporting object.
    - "any-object": the same, for a function like `asarray` that knows several protocols. The
      one-sided rules hide all but the one under test. A pair passes the real array.
    - "capsule", "legacy-capsule": what `__dlpack__` returned, with `max_version` or without.
    - "ndarray": NumPy's view of an array interface.
    - "bytes": a buffer to be read as flat bytes. The dtype's name follows as a second argument.

    `keywords` names those of "copy" and "device" that the route has. `use` is what the route is
    meant to do with the memory:

    - "wraps": give an array over it, where that is possible.
    - "copies": give a copy, as documented.
    - "calls": pass it to a compiled function that writes its values to a new array. The caller of
      one must know the dtype's name and the shape, which follow as arguments.
    - "borrows": the same, given the `DLTensor` of a capsule that is not consumed.

    `read_only` marks a route that is meant to give a read-only array, such as a `const` parameter.
    A `minor` route gets only listed cases, which suits one that shares most code with another.
    """
    how = takes, keywords, use, read_only, minor
    return lambda f: _mark(f, Route("import", protocol, name, f.__name__, *how))


def exports(
    protocol: str,
    name: str,
    *,
    gives: ArgumentForm = "object",
    minor: bool = False,
) -> Callable[[Method], Method]:
    """Mark `method(self, x)` as an export route. The standard ones are found without this."""
    return lambda f: _mark(f, Route("export", protocol, name, f.__name__, gives, minor=minor))


def promises(
    *,
    never_copies: Mapping[str, KeywordValue] | None = None,
    always_copies: Mapping[str, KeywordValue] | None = None,
    writable: Mapping[str, KeywordValue] | None = None,
    converts: str = "",
    device: str = "",
    others: Mapping[str, Sequence[KeywordValue]] | None = None,
) -> Callable[[Method], Method]:
    """Say what the library's own keywords promise, on each route that is marked beneath this.

    Each entry of the first three is a keyword, and the value that makes the promise by itself.
    `converts` and `device` name the keywords that take a dtype and a device. `others` lists values
    of keywords that promise nothing, but may choose another path. The method takes `**keywords`.
    """
    valued: dict[PromiseKind, Mapping[str, KeywordValue] | None] = {
        "never-copies": never_copies,
        "always-copies": always_copies,
        "writable": writable,
    }
    made = [
        Promise(kind, *each) for kind, given in valued.items() for each in (given or {}).items()
    ]
    made += [Promise("converts", converts)] if converts else []
    made += [Promise("device", device)] if device else []
    made += [Promise("none", name, v) for name, values in (others or {}).items() for v in values]

    def declare(method: Method) -> Method:
        marks = method.__dict__.get("dlconform", [])
        if not any(isinstance(mark, Route) for mark in marks):
            raise TypeError(f"{method.__name__}: @promises goes above @imports or @exports")
        marks[:] = (
            replace(mark, promises=(*mark.promises, *made)) if isinstance(mark, Route) else mark
            for mark in marks
        )
        return method

    return declare


def source(method: Method) -> Method:
    """Mark `method(self, values)` as a further way to make an array with these values.

    It may wrap the memory that it is given, and may raise for a dtype or a shape that it lacks.
    """
    return _mark(method, "source")


def everyday(method: Method) -> Method:
    """Mark `method(self, values)` as making, of these values, something that users really hold.

    It may mean more than its bytes, as a column with a null does, and `meaning` says what. The
    method may raise for a dtype or a shape that it lacks.
    """
    return _mark(method, "everyday")


def computes(method: Method) -> Method:
    """Mark `method(self, x)` as computing a new array from `x`. It may raise for some dtypes."""
    return _mark(method, "computes")


def only_reads(method: Method) -> Method:
    """Mark `method(self, x)` as only reading `x`, as saving or converting it does."""
    return _mark(method, "only-reads")


def in_place(method: Method) -> Method:
    """Mark `method(self, x)` as changing the elements of `x`."""
    return _mark(method, "in-place")


def out_of_place(method: Method) -> Method:
    """Mark `method(self, x)` as leaving `x` alone, where it might well reuse its memory."""
    return _mark(method, "out-of-place")


def reshapes(method: Method) -> Method:
    """Mark `method(self, x)` as changing the shape or strides of a matrix in place."""
    return _mark(method, "reshapes")


def moves_storage(method: Method) -> Method:
    """Mark `method(self, x)` as replacing, donating or freeing the memory of `x`."""
    return _mark(method, "moves-storage")


def grows(method: Method) -> Method:
    """Mark `method(self, x)` as making `x` larger in place, which also moves its storage."""
    return _mark(method, "grows", "moves-storage")


def lazy_view(method: Method) -> Method:
    """Mark `method(self, x)` as giving, for a complex array, one whose values are not yet stored.

    That may be a view with an operation pending, or an array with no memory at all.
    """
    return _mark(method, "lazy", "unusual")


def inexpressible(method: Method) -> Method:
    """Mark `method(self, x)` as giving the values of `x` in a layout that DLPack cannot state."""
    return _mark(method, "inexpressible", "unusual")


def unexportable(method: Method) -> Method:
    """Mark `method(self, x)` as giving an array that may well be refused: sparse, or text."""
    return _mark(method, "unusual")


def dtype_name(dtype: Any, library: Any) -> str:
    """Name a dtype after the library's attribute that equals it, or else as it is printed."""
    printed = str(dtype).rpartition(".")[2]
    if isinstance(dtype, str | np.dtype) or getattr(library, printed, None) is dtype:
        return printed
    pattern = r"bool|u?int\d+|b?float\d+|float\d_e\w+|complex\d+"
    names = [name for name in (printed, *dir(library)) if re.fullmatch(pattern, name)]
    return next((name for name in names if getattr(library, name, "") == dtype), printed)


class Adapter:
    """Drives one framework. Set `library`, write `make` and `read`, and mark the import routes.

    A method that is left as it is here says that the framework has no such feature. Without `make`
    the framework is only a consumer, and without import routes it is only a producer.
    """

    library: ModuleType
    #: Another library that implements its exchanges. A fault that both show is then one bug.
    built_on: ModuleType | None = None
    #: Titles take their names from the adapter's source. For a library behind a bridge, these give
    #: its own name for its arrays, and for the call behind each marked method.
    array_name = ""
    call_names: ClassVar[Mapping[str, str]] = {}
    #: Whether the framework promises that its arrays never change.
    immutable = False
    #: Whether the process can be forked once the library has been imported.
    fork_safe = True
    #: The only ranks and dtypes that its arrays can have, if it has few. Every rule then has cases
    #: within them.
    ranks: Collection[int] | None = None
    dtypes: Collection[str] | None = None
    #: If it narrows dtypes by default, the code of a context manager inside which it does not, such
    #: as "jax.enable_x64(True)". The search for a fix tries it.
    full_width = ""

    def version(self) -> str:
        """Return the library's version."""
        return str(getattr(self.library, "__version__", "unknown"))

    def settings(self) -> dict[str, str]:
        """Return the settings on which outcomes depend, such as `{"narrowed": "in 32-bit mode"}`.

        A key is an outcome or a kind of fault, and its value is stated wherever that is reported.
        """
        return {}

    def make(self, values: np.ndarray) -> Any:
        """Make a native array with these values. Raise for a dtype that the framework lacks."""
        raise NotImplementedError

    def read(self, x: Any) -> np.ndarray:
        """Return a copy of the values of `x`, which must not come through DLPack."""
        raise NotImplementedError

    def make_bits(self, bits: np.ndarray, dtype: str) -> Any:
        """Make an array of a dtype that NumPy lacks, from one unsigned integer for each element."""
        raise NotImplementedError

    def read_bits(self, x: Any) -> np.ndarray:
        """Read an array of a dtype that NumPy lacks. Only the bytes of the result count."""
        return self.read(x)

    def meaning(self, x: Any) -> Any:
        """Return what the library says that `x` holds, as nested lists with None for a gap."""
        return self.read(x).tolist()

    def dtype_argument(self, name: str) -> Any:
        """Return the value for a keyword that takes a dtype."""
        return name

    def dtype(self, x: Any) -> str:
        """Return the name that NumPy or ml_dtypes has for the type of the elements."""
        return dtype_name(x.dtype, self.library)

    def shape(self, x: Any) -> tuple[int, ...]:
        """Return the shape of one of the library's arrays."""
        return tuple(x.shape)

    def device(self, x: Any) -> Any:
        """Return the value for the `device` keyword that names where `x` lives."""
        return x.device

    def compute(self, x: Any) -> Any:
        """Return `x + 1`, as a new array."""
        raise NotImplementedError

    def wait(self, x: Any) -> None:
        """Return once pending work on `x` is done."""
        raise NotImplementedError

    def freeze(self, x: Any) -> None:
        """Make `x` read-only."""
        raise NotImplementedError

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        """Take a view by basic indexing. Raise for an index that the framework lacks."""
        raise NotImplementedError

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        """Take a view with the axes in this order."""
        raise NotImplementedError

    def broadcast(self, x: Any, shape: tuple[int, ...]) -> Any:
        """Take a view that repeats elements."""
        raise NotImplementedError

    @exports(DLPACK, "__dlpack__")
    def export_dlpack(self, x: Any, **keywords: Any) -> Any:
        return x.__dlpack__(**keywords)

    @exports(TABLE, "table", gives="capsule")
    def export_table(self, x: Any) -> Any:
        return table_export(x)

    @exports(INTERFACE, "__array_interface__")
    def export_interface(self, x: Any) -> Any:
        return OnlyInterface(x)

    @exports(BUFFER, "buffer")
    def export_buffer(self, x: Any) -> Any:
        return x

    @exports(ARRAY_METHOD, "__array__")
    def export_array(self, x: Any, **keywords: Any) -> Any:
        return x.__array__(**keywords)


def implements(adapter: Adapter, method: str) -> bool:
    """Say whether the adapter overrides a method of the interface."""
    definitions = [vars(cls)[method] for cls in type(adapter).__mro__ if method in vars(cls)]
    return bool(definitions) and definitions[0] is not definitions[-1]


def marks_of(adapter: Adapter) -> list[tuple[str, Route | str]]:
    """List each method's name with each of its marks, in order of definition."""
    names = dict.fromkeys(name for cls in reversed(type(adapter).__mro__) for name in vars(cls))
    methods = {name: getattr(type(adapter), name) for name in names if not name.startswith("_")}
    return [
        (name, mark)
        for name, method in methods.items()
        if callable(method)
        for mark in reversed(getattr(method, "dlconform", ()))
    ]
