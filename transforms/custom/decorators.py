"""`custom_function`, `custom_vjp` and `custom_jvp`: three ways to write one `Definition`."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, Protocol, cast, overload

from fnad.core import trees
from fnad.core.errors import ArgumentError
from fnad.core.trees import Tree
from fnad.transforms.boundary import AnyFunction, Function, function_name, require_callable
from fnad.transforms.custom.definition import FUNCTIONS, Definition, Settings, origin
from fnad.transforms.custom.dispatch import invoke
from fnad.transforms.pickling import Picklable
from fnad.transforms.signatures import parameter_names
from fnad.transforms.tracebacks import Arguments, Result, entry_point

Needs = tuple[bool, ...]


class Context:
    """Carries values from a custom function's forward to its backward, as attributes.

    `needs_input_grad` has a flag for each positional argument: whether its gradient may be used.
    """

    __slots__ = ("__dict__", "needs_input_grad")
    saved_tensors: tuple[Any, ...] = ()

    def __init__(self, needs: Needs, saved: dict[str, Any]) -> None:
        self.needs_input_grad = needs
        vars(self).update(saved)

    def save_for_backward(self, *values: Any) -> None:
        """Keep `values`, to be read back as `saved_tensors`."""
        self.saved_tensors = values


def _count(result: Tree) -> int:
    return len(result) if isinstance(result, tuple | list) else 1


def _positional_count(signature: inspect.Signature) -> int | None:
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return None
    return sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds)


class _Custom(Picklable, Generic[Arguments, Result]):
    """A function with a `Definition`."""

    # The calls that defined it, by method name. Unpickling repeats them.
    _calls: dict[str, tuple[Any, ...]]

    def __init__(self, fun: Function, definition: Definition, skipped: int = 0) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.__qualname__ = getattr(fun, "__qualname__", function_name(fun))
        self._definition = definition
        try:
            signature = inspect.signature(fun)
        except (TypeError, ValueError):
            signature = inspect.signature(lambda *args: None)
        parameters = list(signature.parameters.values())
        if skipped and not (parameters and parameters[0].kind < inspect.Parameter.KEYWORD_ONLY):
            raise ArgumentError(f"The custom function {definition.name} must take `ctx` first.")
        if parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
            parameters = parameters[skipped:]
        self.__signature__ = signature.replace(parameters=parameters)

    def _bind(self, args: Sequence[Any], kwargs: Settings) -> tuple[tuple[Any, ...], Settings]:
        """The arguments by position where possible, defaults included, and the other keywords."""
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(
                f"The inputs of the custom function {self._definition.name} do not fit ({error}):"
                f" received {len(args)} by position, expected {len(parameter_names(self))}"
                f" as in {self.__signature__}."
            ) from None
        bound.apply_defaults()
        return bound.args, bound.kwargs

    @entry_point
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result: Result = invoke(self._definition, *self._bind(args, kwargs))
        self._definition.n_outputs = _count(result)
        return result

    @property
    def name(self) -> str:
        """What errors, graphs and the registry call it."""
        return self._definition.name

    @property
    def n_inputs(self) -> int | None:
        """The number of its positional parameters, less `ctx`. None if it takes `*args`."""
        return _positional_count(self.__signature__)

    @property
    def n_outputs(self) -> int | None:
        """The length of the tuple or list that it returns, or else 1.

        That is known from the last call, or before any from `out_like` or the `backward` rule.
        Until then it is None.
        """
        return self._definition.n_outputs

    def _recipe(self) -> dict[str, tuple[Any, ...]]:
        return self._calls

    def _follow(self, recipe: dict[str, tuple[Any, ...]]) -> None:
        for method, args in recipe.items():
            getattr(self, method)(*args)

    def __repr__(self) -> str:
        return f"<fnad custom function {self._definition.name}>"


class CustomFunction(_Custom[Arguments, Result]):
    """A function made by `custom_function`."""

    def __init__(self, fun: Function, name: str | None, opaque: bool, out_like: Any) -> None:
        def forward(args: Sequence[Tree], settings: Settings, needs: Needs) -> tuple[Tree, Tree]:
            ctx = Context(needs, {})
            return fun(ctx, *args, **settings), vars(ctx)

        cure = f"Give it one with @{function_name(fun)}.backward."
        definition = Definition(name or function_name(fun), cure, forward=forward, opaque=opaque)
        if out_like is not None:
            definition.out_like = functools.partial(_examples, out_like)
            definition.n_outputs = None if callable(out_like) else _count(out_like)
        super().__init__(fun, definition, skipped=1)
        definition.origin = origin(self) if name else None
        self._calls = {"__init__": (fun, name, opaque, out_like)}

    def backward(self, rule: AnyFunction) -> AnyFunction:
        """Set the rule `backward(ctx, *cotangents)`, which returns a gradient for each argument.

        It gets one cotangent, or one for each item if the function returns a tuple or a list.
        """
        require_callable(rule, "backward")
        name, signature = self._definition.name, inspect.signature(rule)

        def backward(saved: Tree, settings: Settings, needs: Needs, cotangent: Tree) -> Any:
            gs = cotangent if isinstance(cotangent, tuple | list) else (cotangent,)
            try:
                signature.bind(None, *gs)
            except TypeError:
                raise ArgumentError(
                    f"The backward rule of {name} must take ctx and one cotangent for each output:"
                    f" received {len(gs)} outputs, expected {len(parameter_names(rule)) - 1}."
                ) from None
            return rule(Context(needs, saved), *gs)

        self._definition.backward, self._calls["backward"] = backward, (rule,)
        if self._definition.n_outputs is None and (count := _positional_count(signature)):
            self._definition.n_outputs = count - 1
        return rule


def _examples(out_like: Any, args: Sequence[Tree], settings: Settings) -> Tree:
    if not callable(out_like):
        return out_like
    parameters = inspect.signature(out_like).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return out_like(*args, **{k: v for k, v in settings.items() if takes_any or k in parameters})


class CustomDecorator(Protocol):
    def __call__(
        self, fun: Callable[Concatenate[Any, Arguments], Result], /
    ) -> CustomFunction[Arguments, Result]: ...


@overload
def custom_function(
    fun: Callable[Concatenate[Any, Arguments], Result],
    *,
    name: str | None = None,
    opaque: bool = False,
    out_like: Any = None,
) -> CustomFunction[Arguments, Result]: ...
@overload
def custom_function(
    fun: None = None, *, name: str | None = None, opaque: bool = False, out_like: Any = None
) -> CustomDecorator: ...
def custom_function(
    fun: Function | None = None,
    *,
    name: str | None = None,
    opaque: bool = False,
    out_like: Any = None,
) -> Any:
    """Make `fun(ctx, *args, **settings)` a function whose derivative is given by `.backward`.

    The one rule serves every transform and order, forward mode included. Positional arguments are
    pytrees of arrays; keyword-only ones are settings, and cannot be differentiated. With a `name`
    it is listed in `fnad.registry.functions`. The result has `name`, `n_inputs` and `n_outputs`.

    An `opaque` function is never traced, and always gets real arrays. Under jit and vmap it needs
    `out_like`: arrays like its results, or a function of its arguments that returns such arrays.
    """
    if fun is None:
        return functools.partial(custom_function, name=name, opaque=opaque, out_like=out_like)
    require_callable(fun, "custom_function")
    if not (name is None or (isinstance(name, str) and name)):
        raise ArgumentError(f"The name of a custom function must be a non-empty string: {name!r}")
    if out_like is not None and not opaque:
        raise ArgumentError("out_like is for a function that cannot be traced: add opaque=True.")
    function: CustomFunction[..., Any] = CustomFunction(fun, name, opaque, out_like)
    if name:
        FUNCTIONS._register(name, function)
    return function


class _WithNondiffArguments(_Custom[Arguments, Result]):
    """The base of `custom_vjp` and `custom_jvp`, whose settings are positional arguments."""

    _cure: str

    def __init__(
        self,
        fun: Callable[Arguments, Result],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        require_callable(fun, type(self).__name__)
        names = parameter_names(fun)
        if unknown := [name for name in nondiff_argnames if name not in names]:
            raise ArgumentError(f"{function_name(fun)} has no positional parameter {unknown[0]!r}.")
        numbers = [nondiff_argnums] if isinstance(nondiff_argnums, int) else nondiff_argnums
        self._nondiff = sorted({*map(operator.index, numbers), *map(names.index, nondiff_argnames)})
        name = function_name(fun)
        super().__init__(fun, Definition(name, self._cure.format(name), evaluate=_merging(fun)))
        self._calls = {"__init__": (fun, self._nondiff)}

    def _bind(self, args: Sequence[Any], kwargs: Settings) -> tuple[tuple[Any, ...], Settings]:
        args, kwargs = super()._bind(args, kwargs)
        name = self._definition.name
        if kwargs:
            raise ArgumentError(f"{name} cannot have keyword-only parameters: {', '.join(kwargs)}.")
        if not all(0 <= i < len(args) for i in self._nondiff):
            raise ArgumentError(
                f"nondiff_argnums={self._nondiff} does not fit {len(args)} arguments of {name}."
            )
        differentiable = tuple(arg for i, arg in enumerate(args) if i not in self._nondiff)
        return differentiable, {i: args[i] for i in self._nondiff}


def _pair(name: str, returned: Any, rule: str, expected: str) -> tuple[Tree, Tree]:
    if (count := _count(returned)) != 2:
        raise ArgumentError(
            f"The {rule} rule of {name} must return {expected}:"
            f" received {count} outputs, expected 2."
        )
    return returned[0], returned[1]


def _merging(function: Function) -> Function:
    """`function`, taking its differentiable arguments and the others apart."""

    def call(args: Sequence[Tree], settings: Settings) -> Any:
        merged = list(args)
        for position, value in settings.items():
            merged.insert(position, value)
        return function(*merged)

    return call


class custom_vjp(_WithNondiffArguments[Arguments, Result]):
    """Give `fun` a reverse-mode rule with `.defvjp`. Forward mode is derived from that.

    The arguments at `nondiff_argnums` or `nondiff_argnames` may be anything, and are constants.
    """

    _cure = "Give it one with {}.defvjp(fwd, bwd)."

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` returns `(result, residuals)`.

        `bwd(*nondiff_args, residuals, cotangent)` returns a tuple with a gradient, or None, for
        each other argument.
        """
        for rule in (fwd, bwd):
            require_callable(rule, "defvjp")
        self._calls["defvjp"] = fwd, bwd
        pair = functools.partial(_pair, self._definition.name)
        self._definition.forward = lambda args, settings, _: pair(
            _merging(fwd)(args, settings), "forward", "(result, residuals)"
        )
        self._definition.backward = lambda saved, settings, _, g: bwd(*settings.values(), saved, g)


class custom_jvp(_WithNondiffArguments[Arguments, Result]):
    """Give `fun` a forward-mode rule with `.defjvp`. Reverse mode is derived from that.

    The arguments at `nondiff_argnums` or `nondiff_argnames` may be anything, and are constants.
    """

    _cure = "Give it one with @{}.defjvp."

    def defjvp(self, jvp: AnyFunction) -> AnyFunction:
        """`jvp(*nondiff_args, primals, tangents)` returns `(result, its tangent)`."""
        require_callable(jvp, "defjvp")
        self._calls.pop("defjvps", None)
        self._calls["defjvp"] = (jvp,)
        pair = functools.partial(_pair, self._definition.name)
        self._definition.jvp = lambda args, settings, tangents: pair(
            jvp(*settings.values(), args, tangents), "jvp", "(result, tangent)"
        )
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Give a rule `jvp(tangent, result, *primals)`, or None, for each argument."""
        if self._nondiff:
            raise ArgumentError("defjvps cannot be used with nondiff_argnums: use defjvp.")

        def jvp(primals: Sequence[Tree], tangents: Sequence[Tree]) -> tuple[Tree, Tree]:
            if len(jvps) != len(primals):
                raise ArgumentError(
                    f"defjvps of {self._definition.name} needs a rule or None for each argument:"
                    f" received {len(jvps)}, expected {len(primals)}."
                )
            result = cast(Function, self)(*primals)
            terms = [rule(t, result, *primals) for rule, t in zip(jvps, tangents) if rule]
            add = lambda first, *rest: sum(rest, first)
            return result, trees.map_leaves(add, *terms) if terms else None

        self.defjvp(jvp)
        del self._calls["defjvp"]
        self._calls["defjvps"] = jvps
