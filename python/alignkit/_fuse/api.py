"""The public functions."""

from collections.abc import Iterator
from types import ModuleType
from typing import TypeVar

from torch.nn import Module

from alignkit._fuse import nemo_models, transformers_ctc, transformers_transducers
from alignkit._fuse.classes import full_name
from alignkit._fuse.state import ATTRIBUTE, Fusion

_Model = TypeVar("_Model", bound=Module)

# Each has `KNOWN`, `recognises`, `attach` and `detach`.
_FAMILIES = (transformers_transducers, transformers_ctc, nemo_models)


def _search(module: Module) -> Iterator[tuple[Module, ModuleType]]:
    family = next((each for each in _FAMILIES if each.recognises(module)), None)
    if family is None:
        for child in module.children():
            yield from _search(child)
    else:
        yield module, family


def _known_models(model: object) -> dict[Module, ModuleType]:
    """`model`, or the models that it wraps."""
    found = dict(_search(model)) if isinstance(model, Module) else {}
    if not found:
        known = "; ".join(each.KNOWN for each in _FAMILIES)
        raise TypeError(f"model is a {full_name(type(model))}, but must be or hold one of these: {known}")
    return found


def fuse(model: _Model, *, logits_in_eval: bool = True) -> _Model:
    """Makes a model of transformers or NeMo train with alignkit's losses, and a transducer without its logits.

    The model keeps its class's name, parameters, state dict, saved files, loss and gradients. A joiner that cannot be
    fused exactly gets the plain loss, and one warning that says why. Fusing twice is the same as once.

    Args:
        model: A transducer or a CTC model, or a module that holds one, such as PEFT's or DDP's. It is changed in place.
        logits_in_eval: Whether a transducer of transformers that is given labels still returns `logits` in evaluation
            mode. In training mode they are None. NeMo's steps return no logits in either mode.

    Returns:
        `model`.
    """
    if not isinstance(logits_in_eval, bool):
        raise TypeError(f"logits_in_eval is {logits_in_eval!r}, but must be True or False")
    for each, family in _known_models(model).items():
        vars(each).setdefault(ATTRIBUTE, Fusion(type(each).__name__)).logits_in_eval = logits_in_eval
        family.attach(each)
    return model


def unfuse(model: _Model) -> _Model:
    """Undoes `fuse` in place, and returns `model`. A model that is not fused stays as it is."""
    for each, family in _known_models(model).items():
        if ATTRIBUTE in vars(each):
            family.detach(each)
            del vars(each)[ATTRIBUTE]
    return model
