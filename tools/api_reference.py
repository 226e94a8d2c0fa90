"""Write docs/api.md from the docstrings, and pin the public signatures in tests/public_api.txt.

    python tools/api_reference.py

A pinned line is a promise, so this only adds lines there. Change one by hand, and only in a way
that keeps every existing call working.
"""

import importlib
import inspect
import re
from pathlib import Path

import fnad

ROOT = Path(__file__).parent.parent
PAGE, PINS = ROOT / "docs" / "api.md", ROOT / "tests" / "public_api.txt"

# Users get these from a function, so their constructors are internal.
NOT_CONSTRUCTED = {"fnad.Graph"}

HEADER = """# API reference

<!-- Written by tools/api_reference.py. -->

What is listed here is public, and keeps working in every later release. All else is internal,
including the names of primitives and the steps of a plan. `fnad.numpy` has NumPy's names and
signatures: see [its coverage](numpy-coverage.md).
"""


class Shown:
    """A default value, printed the same in every process and Python version."""

    def __init__(self, value):
        named = inspect.isclass(value) or inspect.isroutine(value)
        self.text = value.__name__ if named else re.sub(r"<.*>", "...", repr(value))

    def __repr__(self):
        return self.text


def signature_of(member):
    if inspect.isclass(member) and issubclass(member, BaseException):
        builtins = [b.__name__ for b in member.__mro__[1:-3] if "fnad" not in b.__module__]
        return f": {', '.join(builtins)}" if builtins else ""
    try:
        parameters = inspect.signature(member).parameters.values()
    except (TypeError, ValueError):
        return ""
    bare = [
        p.replace(
            annotation=p.empty, default=p.default if p.default is p.empty else Shown(p.default)
        )
        for p in parameters
        if p.name != "self"
    ]
    return str(inspect.Signature(bare))


def modules(module=fnad):
    yield module
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member) and name != "numpy":
            yield from modules(importlib.import_module(member.__name__))


def _is_ours(member):
    """Not so for what only mirrors SciPy, whose signatures and docstrings are SciPy's."""
    is_code = inspect.isclass(member) or inspect.isfunction(member)
    return is_code and inspect.unwrap(member).__module__.startswith("fnad")


def members(module):
    """The dotted name, signature and docstring of all that a module exports."""
    for name in sorted(module.__all__, key=str.lower):
        member, dotted = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(member):
            continue
        is_ours = _is_ours(member)
        signature = signature_of(member) if is_ours and dotted not in NOT_CONSTRUCTED else ""
        yield dotted, signature, inspect.getdoc(member) if is_ours else None
        classes = filter(_is_ours, member.__mro__) if is_ours and inspect.isclass(member) else ()
        for key, part in {k: v for class_ in classes for k, v in vars(class_).items()}.items():
            if not key.startswith("_") and (inspect.isfunction(part) or isinstance(part, property)):
                yield f"{dotted}.{key}", signature_of(part), inspect.getdoc(part)


def public_lines():
    return {name + signature for module in modules() for name, signature, _ in members(module)}


def page():
    parts = [HEADER]
    for module in modules():
        parts.append(f"## {module.__name__}\n\n{inspect.getdoc(module)}\n")
        listed = list(members(module))
        for name, signature, doc in listed:
            if doc:
                parts.append(
                    f"**`{name.removeprefix(module.__name__ + '.')}{signature}`**\n\n{doc}\n"
                )
        if others := [
            f"`{name.removeprefix(module.__name__ + '.')}`" for name, _, doc in listed if not doc
        ]:
            parts.append(f"{'Also: ' if len(others) < len(listed) else ''}{', '.join(others)}.\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    pinned = set(PINS.read_text("utf-8").splitlines()) if PINS.exists() else set()
    PINS.write_text("".join(f"{line}\n" for line in sorted(pinned | public_lines())), "utf-8")
