"""Makes a drop-in refuse bad input in its peer's terms."""

import functools
import re
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# After these, a word such as "blank" is prose or the caller's own text, and not an argument.
_NOT_PROSE = r"(?<!the )(?<!big )(?<!\ba )(?<!['.])"


@functools.cache
def _class_of(classes: tuple[Any, ...]) -> type[Exception]:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return _error_of, (classes, *error.args)

    # Pickle cannot find such a class by its name, and a worker process must be able to send its error.
    return type(classes[0].__name__, classes, {"__module__": __name__, "__reduce__": reduce})


def _error_of(classes: tuple[Any, ...], message: str) -> Exception:
    """An error that a handler for any of `classes` catches."""
    return _class_of(classes)(message)


def like_peer(
    *peer_classes: type[Exception], **names: str
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """A function's `ValueError` or `TypeError` also becomes one of `peer_classes`, and its message gets the peer's
    `names` for alignkit's arguments."""
    words = re.compile(rf"{_NOT_PROSE}\b\w+\b")

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
            try:
                return function(*arguments, **options)
            except (TypeError, ValueError) as error:
                if type(error) not in (TypeError, ValueError):
                    raise
                message = words.sub(lambda word: names.get(word[0], word[0]), str(error))
                raise _error_of((type(error), *peer_classes), message).with_traceback(error.__traceback__) from None

        # `torch.compile` counts recompilations by code object, so each drop-in needs its own.
        call.__code__ = call.__code__.replace(co_name=function.__name__)
        return functools.wraps(function)(call)

    return decorate
