"""A layer of LSTMs, stepped as a single autograd node."""

from typing import Any

import torch
from torch import Tensor

from nas_altcalc.nn.layers import side_by_side
from nas_altcalc.nn.tuned.reused import ReusedWeight, backward_pass

# Each takes the gradient and the function's result. Naming the overload spares a search at every call.
tanh_backward = torch.ops.aten.tanh_backward.default
tanh_backward_into = torch.ops.aten.tanh_backward.grad_input
sigmoid_backward_into = torch.ops.aten.sigmoid_backward.grad_input


class FusedLSTM(torch.autograd.Function):
    """Works in place on one buffer of gates.

    `bias` is all that is added to the gates, and the last input is the hidden state. Any tensor may have one
    channel, which all then share.
    """

    @staticmethod
    def forward(ctx: Any, weight: ReusedWeight, link: Tensor, bias: Tensor, cell: Tensor, *inputs: Tensor) -> Any:
        x = side_by_side(inputs)
        gates = weight.multiply(x, bias)  # [channels, rows, 4d]
        sigmoids = gates.narrow(2, 0, 3 * cell.shape[2]).sigmoid_()
        i, f, o, g = gates.unsafe_chunk(4, 2)
        new_cell = (f * cell).addcmul_(i, g.tanh_())
        squashed = new_cell.tanh()

        ctx.weight, ctx.widths = weight, [part.shape[2] for part in inputs]
        ctx.save_for_backward(x, sigmoids, i, f, o, g, cell, squashed)
        ctx.set_materialize_grads(False)
        return o * squashed, new_cell

    @staticmethod
    @backward_pass
    def backward(ctx: Any, d_hidden: Tensor, d_new_cell: Tensor | None) -> Any:
        x, sigmoids, i, f, o, g, cell, squashed = ctx.saved_tensors
        channels, rows, size = squashed.shape
        d_cell = tanh_backward(d_hidden, squashed)
        d_cell = d_cell.mul_(o) if d_new_cell is None else torch.addcmul(d_new_cell, d_cell, o, out=d_cell)

        d_gates = d_cell.new_empty(channels, rows, 4 * size)
        d_i, d_f, d_o, d_g = d_gates.unsafe_chunk(4, 2)
        torch.mul(d_cell, g, out=d_i)
        torch.mul(d_cell, cell, out=d_f)
        torch.mul(d_hidden, squashed, out=d_o)
        tanh_backward_into(d_cell * i, g, grad_input=d_g)
        d_sigmoids = d_gates.narrow(2, 0, 3 * size)
        sigmoid_backward_into(d_sigmoids, sigmoids, grad_input=d_sigmoids)

        d_inputs = ctx.weight.multiply_backward(x, d_gates).unsafe_split_with_sizes(ctx.widths, 2)
        # Autograd sums these over the axes along which an input was shared.
        return None, None, d_gates, d_cell.mul_(f), *d_inputs
