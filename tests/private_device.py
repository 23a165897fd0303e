"""A PrivateUse1 device, the kind that Ascend's PyTorch adds. Importing this registers it for good.

Its memory is the host's, and it runs the CPU's kernels. Like a real device it refuses to mix its tensors with the
host's, and like Apple's it has no float64.
"""

import ctypes
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("toy")
DEVICE = torch.device("toy", 0)
# The shapes of what has been copied from the device to the host.
copies_to_host = []

_aten, _CPU_KEYS = torch.ops.aten, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_DLPACK_TYPES = {"cpu": 1, "toy": 12}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _alias(tensor, kind):
    """The same memory as a tensor of this kind of device. A DLTensor's device follows its data pointer."""
    capsule = torch._C._to_dlpack(tensor)
    device = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p))
    device[:] = _DLPACK_TYPES[kind], 0
    return torch._C._from_dlpack(capsule)


def _to_device(tensor):
    if tensor.dtype == torch.float64:
        raise TypeError("this device has no float64")
    return _alias(tensor, "toy")


def _run(operator, *arguments, **named):
    # The dispatcher hands over a number that PyTorch wrapped in a tensor as the number.
    arguments = [
        torch.tensor(value) if type(value) is int and isinstance(declared.type, torch.TensorType) else value
        for declared, value in zip(operator._schema.arguments, arguments, strict=False)
    ]
    tensors = [each for each in tree_leaves((arguments, named)) if isinstance(each, torch.Tensor)]
    if any(each.is_cpu and each.dim() for each in tensors):
        raise RuntimeError(f"{operator} got tensors on both {DEVICE} and the host")
    aliases = {id(each): each if each.is_cpu else _alias(each, "cpu") for each in tensors}
    given = {id(aliases[id(each)]): each for each in tensors}
    arguments, named = tree_map_only(torch.Tensor, lambda each: aliases[id(each)], (arguments, named))
    results = operator(*arguments, **named | ({"device": "cpu"} if "device" in named else {}))
    return tree_map_only(torch.Tensor, lambda each: given[id(each)] if id(each) in given else _to_device(each), results)


def _copy(source, destination, non_blocking=False):
    if destination.is_cpu:
        copies_to_host.append(tuple(source.shape))
    _alias(destination, "cpu").copy_(_alias(source, "cpu"))
    return destination


def _register(name):
    """Where the CPU has a kernel. PyTorch builds the other operators out of those, but two would resize a result."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, f"aten::{name}")
    if (has_kernel("CPU") or name.startswith(("abs", "arange"))) and not has_kernel("CompositeImplicitAutograd"):
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(_aten, packet), overload or "default")
        # A view's kernel only does arithmetic on strides.
        kernel = partial(operator.redispatch, _CPU_KEYS) if operator.is_view else partial(_run, operator)
        _library.impl(operator, kernel)


_library = torch.library.Library("aten", "IMPL", "PrivateUse1")
_library.impl("_copy_from", _copy)
for _name in torch._C._dispatch_get_all_op_names():
    if _name.startswith("aten::"):
        _register(_name.removeprefix("aten::"))
