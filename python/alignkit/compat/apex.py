"""NVIDIA Apex's `apex.contrib.transducer`. Its options that choose among kernels are accepted, and have no effect."""

import torch
from torch import Tensor

from alignkit import torch as native
from alignkit.compat._errors import like_peer
from alignkit.compat._rows import rows_of
from alignkit.compat._shared import check_axes, intact
from alignkit.torch._scripting import is_scripting, refuse_scripted_call

__all__ = ["TransducerJoint", "TransducerLoss"]

# What Apex's joint holds outside the lengths.
_PADDING = -1


class TransducerLoss(torch.nn.Module):
    """The RNN-T loss of each item, from logits."""

    def __init__(self, fuse_softmax_backward: bool = True, opt: int = 1, packed_input: bool = False) -> None:
        super().__init__()
        self.fuse_softmax_backward, self.opt, self.packed_input = fuse_softmax_backward, opt, packed_input

    def forward(
        self,
        x: Tensor,
        label: Tensor,
        f_len: Tensor,
        y_len: Tensor,
        blank_idx: int,
        batch_offset: Tensor | None = None,
        max_f_len: int | None = None,
        debug_list: list[Tensor] | None = None,
    ) -> Tensor:
        """An empty `debug_list` receives log alpha and log beta, each `[B, T, U + 1]`."""
        if is_scripting():
            return refuse_scripted_call()
        return self._loss(x, label, f_len, y_len, blank_idx, batch_offset, max_f_len, debug_list)

    @like_peer(
        RuntimeError,
        logits="x",
        targets="label",
        logit_lengths="f_len",
        target_lengths="y_len",
        blank="blank_idx",
        max_logit_length="max_f_len",
    )
    def _loss(
        self,
        x: Tensor,
        label: Tensor,
        f_len: Tensor,
        y_len: Tensor,
        blank_idx: int,
        batch_offset: Tensor | None,
        max_f_len: int | None,
        debug_list: list[Tensor] | None,
    ) -> Tensor:
        if self.packed_input and (batch_offset is None or max_f_len is None):
            raise ValueError("batch_offset and max_f_len are required with packed_input=True")
        if debug_list == []:
            frames = int(max_f_len) if self.packed_input and max_f_len is not None else None
            scores = native.rnnt_logprobs(x.detach(), label, f_len, y_len, blank=blank_idx, max_logit_length=frames)
            sweeps = native.rnnt_posteriors(*scores, f_len, y_len)
            debug_list += [sweeps.log_alpha, sweeps.log_beta]
        return native.rnnt_loss(x, label, f_len, y_len, blank=blank_idx, reduction="none")


def _check_on_host(name: str, lengths: Tensor, limit: int) -> None:
    """Lengths on a GPU are not waited for. Their rows are kept inside the inputs instead."""
    if lengths.is_cpu and not torch.compiler.is_compiling():
        for item, length in enumerate(lengths.tolist()):
            if not 0 <= length <= limit:
                raise ValueError(f"{name}[{item}] is {length}, but must be between 0 and {limit}")


class TransducerJoint(torch.nn.Module):
    """The sum of each frame and each predictor state, with a ReLU and dropout if asked for.

    `alignkit.torch.JointRNNTLoss` does this, the output layer and the loss without holding any of their results.
    """

    def __init__(
        self,
        pack_output: bool = False,
        relu: bool = False,
        dropout: bool = False,
        opt: int = 1,
        fwd_tile_size: int = 4,
        dropout_prob: float = 0,
        probe_mask: bool = False,
    ) -> None:
        super().__init__()
        self.pack_output, self.relu, self.dropout, self.dropout_prob = pack_output, relu, dropout, dropout_prob
        self.opt, self.fwd_tile_size = opt, fwd_tile_size
        # Receives each call's mask of the activations that were kept.
        self.mask_probe: list[Tensor] | None = [] if probe_mask and (relu or dropout) else None

    def forward(
        self,
        f: Tensor,
        g: Tensor,
        f_len: Tensor,
        g_len: Tensor,
        batch_offset: Tensor | None = None,
        packed_batch: int = 0,
    ) -> Tensor:
        """`[B, T, U + 1, D]` or `[packed_batch, D]`, from `[B, T, D]` and `[B, U + 1, D]`. `g_len` counts U + 1."""
        if is_scripting():
            return refuse_scripted_call()
        return self._joint(f, g, f_len, g_len, batch_offset, packed_batch)

    @like_peer(RuntimeError)
    def _joint(
        self, f: Tensor, g: Tensor, f_len: Tensor, g_len: Tensor, batch_offset: Tensor | None, packed_batch: int
    ) -> Tensor:
        check_axes("f", f, "B", "T", "D")
        check_axes("g", g, "B", "U + 1", "D")
        f_len, g_len = intact("f_len", f_len), intact("g_len", g_len)
        if self.pack_output:
            _check_on_host("f_len", f_len, f.shape[1])
            _check_on_host("g_len", g_len, g.shape[1])
        f_len, g_len = f_len.to(f.device), g_len.to(f.device)
        if not self.pack_output:
            t, u = (torch.arange(each.shape[1], device=f.device) for each in (f, g))
            is_padding = ((t[:, None] >= f_len[:, None, None]) | (u >= g_len[:, None, None]))[..., None]
            return self._activated((f[:, :, None] + g[:, None]).masked_fill_(is_padding, 0)).masked_fill(
                is_padding, _PADDING
            )
        if batch_offset is None or packed_batch == 0:
            raise ValueError("batch_offset and packed_batch are required with pack_output=True")
        rows = torch.arange(int(packed_batch), device=f.device)
        ends = intact("batch_offset", batch_offset).to(f.device, torch.int64)
        b = torch.searchsorted(ends.contiguous(), rows, right=True).clamp_(max=len(f) - 1)
        width = g_len[b].clamp(1, g.shape[1])
        node = rows - (ends - f_len * g_len)[b]
        t, u = (node // width).clamp_(0, f.shape[1] - 1), node % width
        frames = rows_of(f.flatten(0, 1), b * f.shape[1] + t)
        return self._activated(frames.add_(rows_of(g.flatten(0, 1), b * g.shape[1] + u)))

    def _activated(self, hidden: Tensor) -> Tensor:
        has_dropout = self.dropout and self.training
        hidden = hidden.relu_() if self.relu else hidden
        is_kept = None
        if has_dropout:
            hidden, is_kept = torch.native_dropout(hidden, self.dropout_prob, True)
        if self.mask_probe is not None and (self.relu or is_kept is not None):
            self.mask_probe.append((hidden > 0 if self.relu or is_kept is None else is_kept).to(torch.uint8))
        return hidden
