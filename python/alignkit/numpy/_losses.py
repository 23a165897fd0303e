"""Gives a loss the keyword `return_grad`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, cast, overload

from alignkit._functions import Functions
from alignkit.numpy._engine import NumPyEngine

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Result_co = TypeVar("_Result_co", covariant=True)

_NOTE = """
With `return_grad=True` the result is `(loss, gradient)`: the gradient of the loss, or of the sum of the items' losses,
and a tuple of them where there are several floating-point inputs.
"""


class Loss(Protocol[_Arguments, _Result_co]):
    @overload
    def __call__(self, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result_co: ...
    @overload
    def __call__(self, *arguments: Any, return_grad: Literal[True], **options: Any) -> tuple[_Result_co, Any]: ...
    @overload
    def __call__(self, *arguments: Any, return_grad: bool, **options: Any) -> Any: ...


def with_return_grad(method: Callable[_Arguments, _Result]) -> Loss[_Arguments, _Result]:
    @functools.wraps(method)
    def loss(*arguments: Any, return_grad: bool = False, **options: Any) -> Any:
        if not return_grad:
            return method(*arguments, **options)
        engine = NumPyEngine(with_gradient=True)
        result = getattr(Functions(engine), method.__name__)(*arguments, **options)
        return result, engine.gradients[0] if len(engine.gradients) == 1 else tuple(engine.gradients)

    signature = inspect.signature(method)
    keyword = inspect.Parameter("return_grad", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=bool)
    vars(loss)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), keyword])
    # So that it pickles, as `multiprocessing` needs.
    loss.__module__, loss.__qualname__ = "alignkit.numpy", method.__name__
    loss.__doc__ = f"{inspect.getdoc(method)}\n{_NOTE}"
    return cast(Loss[_Arguments, _Result], loss)
