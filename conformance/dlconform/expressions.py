"""Python expressions held as trees: `lift(np).arange(3).tolist()` builds one and runs nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any


class Expr:
    """An expression. Attribute access, calls, indexing and a few operators give further ones.

    Its own members begin with an underscore, so that they hide no attribute of the value.
    """

    __slots__ = ()

    def _evaluate(self) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Expr:
        return Operation(getattr, self, name)

    def __call__(self, *args: Any, **keywords: Any) -> Expr:
        return Call(self, args, keywords)

    def __getitem__(self, index: Any) -> Expr:
        return Operation(operator.getitem, self, index)

    def __add__(self, other: Any) -> Expr:
        return Operation(operator.add, self, other)

    def __mul__(self, other: Any) -> Expr:
        return Operation(operator.mul, self, other)

    def __mod__(self, other: Any) -> Expr:
        return Operation(operator.mod, self, other)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value until a step runs it")

    def __eq__(self, other: object) -> bool:
        raise TypeError("an expression cannot be compared until a step runs it")

    __hash__ = object.__hash__
    __iter__ = None  # Otherwise `in` and unpacking would index for ever.


class Lifted(Expr):
    """A module, class, function or adapter method."""

    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = value

    def _evaluate(self) -> Any:
        return self._value


class Announced(Lifted):
    """A function that tells `listener` its name as it is entered, and None as it is left."""

    __slots__ = ("_listener", "_name")

    def __init__(self, value: Any, listener: Callable[[Any], None], name: object) -> None:
        self._value, self._listener, self._name = value, listener, name

    def _evaluate(self) -> Any:
        def function(*args: Any, **keywords: Any) -> Any:
            self._listener(self._name)
            try:
                return self._value(*args, **keywords)
            finally:
                self._listener(None)

        return function


class Var(Expr):
    """A variable of the script. It holds the only reference that the suite has to its value."""

    __slots__ = ("_name", "_slot")

    def __init__(self, name: str, *value: Any) -> None:
        self._name, self._slot = name, list(value)

    def _evaluate(self) -> Any:
        return self._slot[0]

    @property
    def _bound(self) -> bool:
        return bool(self._slot)

    def _bind(self, value: Any) -> None:
        self._slot.append(value)

    def _unbind(self) -> None:
        self._slot.clear()


class Known(Expr):
    """A value that is cheap to get, and whose code is worked out only if a script needs it."""

    __slots__ = ("_get", "_written")

    def __init__(self, get: Callable[[], Any], written: Callable[[], Expr]) -> None:
        self._get, self._written = get, written

    def _evaluate(self) -> Any:
        return self._get()


class Operation(Expr):
    """An operator, an attribute or an index, applied to expressions."""

    __slots__ = ("_function", "_operands")

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        self._function, self._operands = function, operands

    def _evaluate(self) -> Any:
        return self._function(*map(evaluate, self._operands))


class Call(Expr):
    """A call whose callee and arguments are expressions."""

    __slots__ = ("_args", "_callee", "_keywords")

    def __init__(self, callee: Expr, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._callee, self._args, self._keywords = callee, args, keywords

    def _evaluate(self) -> Any:
        keywords = self._keywords and {name: evaluate(v) for name, v in self._keywords.items()}
        try:
            return self._callee._evaluate()(*map(evaluate, self._args), **keywords)
        except (Exception, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as panic:  # A panic in Rust is an exception too, but no `Exception`.
            raise type(type(panic).__name__, (Exception,), {})(*panic.args) from None


class Guarded(Call):
    """A call whose exception is first shown to a handler, which may raise another."""

    __slots__ = ("_handler",)

    def __init__(
        self, callee: Expr, args: tuple[Any, ...], handler: Callable[[Exception], None]
    ) -> None:
        super().__init__(callee, args, {})
        self._handler = handler

    def _evaluate(self) -> Any:
        try:
            return super()._evaluate()
        except Exception as error:
            self._handler(error)
            raise


class LastUse(Call):
    """A call that gets the variable's own reference, as a user's `x.resize(...)` would.

    One more reference would make a library that counts them refuse, whatever was exported.
    """

    __slots__ = ()

    def __init__(self, callee: Expr, variable: Var) -> None:
        super().__init__(callee, (variable,), {})

    def _evaluate(self) -> Any:
        return self._callee._evaluate()(self._args[0]._slot.pop())


class Lambda(Expr):
    """A function whose body is an expression."""

    __slots__ = ("_body", "_parameters")

    def __init__(self, body: Expr, *parameters: Var) -> None:
        self._body, self._parameters = body, parameters

    def _evaluate(self) -> Any:
        def function(*args: Any) -> Any:
            for parameter, value in zip(self._parameters, args, strict=True):
                parameter._bind(value)
            try:
                return self._body._evaluate()
            finally:
                for parameter in self._parameters:
                    parameter._unbind()

        return function


class ReportingLambda(Lambda):
    """A function that tells `watcher` whenever it has returned. A script shows it as any other."""

    __slots__ = ("_watcher",)

    def __init__(self, watcher: Callable[[], None], body: Expr, *parameters: Var) -> None:
        super().__init__(body, *parameters)
        self._watcher = watcher

    def _evaluate(self) -> Any:
        plain = super()._evaluate()

        def function(*args: Any) -> Any:
            result = plain(*args)
            self._watcher()
            return result

        return function


def lift(value: Any) -> Expr:
    """Make an expression of a module, class, function or constant."""
    return Lifted(value)


def assign(array: Expr, index: Any, value: Any) -> Expr:
    """Build the statement `array[index] = value`."""
    return Operation(operator.setitem, array, index, value)


def together(*items: Any) -> Expr:
    """Build a tuple of expressions."""
    return Operation(pack, *items)


def pack(*items: Any) -> tuple[Any, ...]:
    """Return the arguments as a tuple."""
    return items


def listing(*items: Any) -> Expr:
    """Build a list of expressions."""
    return Operation(pack_list, *items)


def pack_list(*items: Any) -> list[Any]:
    """Return the arguments as a list."""
    return list(items)


def keyed(*parts: Any) -> Expr:
    """Build a dict from expressions for a key, its value, the next key, and so on."""
    return Operation(pack_dict, *parts)


def pack_dict(*parts: Any) -> dict[Any, Any]:
    """Return the dict whose keys and values the arguments are in turn."""
    return dict(zip(parts[::2], parts[1::2], strict=True))


def evaluate(value: Any) -> Any:
    """Compute an expression. Any other value stands for itself."""
    return value._evaluate() if isinstance(value, Expr) else value
