"""The means by which a variant changes one stage of the library. Each returns the change."""

from functools import partial


def instead(owner, name, function):
    return partial(setattr, owner, name, function)


def around(owner, name, function):
    """`function(original, *args)` takes the place of the stage."""

    def apply():
        original = getattr(owner, name)
        setattr(owner, name, lambda *args: function(original, *args))

    return apply


def after(owner, name, change):
    """`change(result, *args)` gives new values for attributes of the stage's result, or None."""

    def changed(original, *args):
        result = original(*args)
        vars(result).update(change(result, *args) or {})
        return result

    return around(owner, name, changed)


def together(*changes):
    return lambda: [change() for change in changes]


def throw(error):
    raise error


def nothing(*args):
    return None
