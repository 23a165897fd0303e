"""What fusing has in common for transformers' transducers and CTC models."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from alignkit._fuse import classes
from alignkit._fuse.state import fusion_of

# The instance's attribute behind the property `loss_function`.
_LOSS = "_loss_function"


def stock_class(model: object) -> type | None:
    """The model class of transformers itself that `model` derives from."""
    return next((cls for cls in classes.lineage(model) if cls.__module__.startswith("transformers.models.")), None)


def loss_options(model: Any) -> dict[str, Any] | None:
    """The keywords that a `functools.partial` binds to the model's loss function. None if that is the user's own."""
    function, options = model.__dict__.get(_LOSS), {}
    if isinstance(function, functools.partial) and not function.args:
        options, function = function.keywords, function.func
    homes = ("transformers.loss.", "alignkit.compat.transformers", "alignkit._fuse.")
    is_known = function is None or getattr(function, "__module__", "").startswith(homes)
    return options if is_known else None


def replace_loss(model: Any, function: Callable[..., Any], **bound: Any) -> bool:
    """Makes `function` the model's loss function, unless the user has given it another. Returns whether it did."""
    options, fusion = loss_options(model), fusion_of(model)
    if options is None or not classes.home_of(model, "loss_function").__module__.startswith("transformers."):
        fusion.warn_of_own_loss("its loss_function was replaced")
        return False
    if _LOSS not in fusion.replaced:
        options = {**options, **bound}
        ours = functools.partial(function, **options) if options else function
        fusion.replaced[_LOSS] = (model.__dict__.get(_LOSS), ours)
        model.loss_function = ours
    return True


def detach(model: Any) -> None:
    classes.restore(model)
    former, ours = fusion_of(model).replaced.get(_LOSS, (None, None))
    # A function that was assigned since then stays.
    if ours is not None and model.__dict__.get(_LOSS) is ours:
        del model.__dict__[_LOSS]
        if former is not None:
            model.loss_function = former


def replace_forward(model: Any, forward: Callable[..., Any]) -> str | None:
    """Overrides the stock `forward`. If that would not be exact, or have no effect, returns why."""
    home: Any = classes.home_of(model, "forward")
    if not all(each.__module__.startswith("transformers.models.") for each in (home, home.forward)):
        return f"{home.__name__} has a forward method of its own"
    parameters = list(inspect.signature(home.forward).parameters)
    fusion_of(model).parameter_names = parameters[1:-1]
    classes.override(model, forward=forward)
    if classes.bypasses_override(model, "forward"):
        return "its forward method was wrapped, as Accelerate does, before it was fused"
    return None


def by_name(model: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of a call of `forward` that has labels. None for any other call, which the stock method takes."""
    names = fusion_of(model).parameter_names[: len(arguments)]
    if len(names) < len(arguments) or any(name in options for name in names):
        return None
    named = {**dict(zip(names, arguments, strict=True)), **options}
    return None if named.get("labels") is None else named


def as_asked(model: Any, output: Any, return_dict: bool | None) -> Any:
    return output if (model.config.return_dict if return_dict is None else return_dict) else output.to_tuple()
