"""LSTM, GRU and RNN, as one `scan` for each layer and direction. PyTorch would unroll them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._higher_order_ops.scan import scan_op
from torch.nn import functional

from kernelwire.exported.passes.decompositions import aten, decomposes

Cell = Callable[..., list[Any]]
"""From the state, a frame's projected input and the recurrent weights, to the next state."""


class _Layer(NamedTuple):
    """One direction's parameters."""

    input_weight: Any
    hidden_weight: Any
    biases: Sequence[Any]
    """The input's and the hidden state's, or none."""
    projection: Sequence[Any]
    """An LSTM's, if it has `proj_size`."""


def _lstm_cell(h: Any, c: Any, projected: Any, weight: Any, projection: Any = None) -> list[Any]:
    enter, forget, candidate, leave = (functional.linear(h, weight) + projected).chunk(4, -1)
    c = forget.sigmoid() * c + enter.sigmoid() * candidate.tanh()
    h = leave.sigmoid() * c.tanh()
    return [h if projection is None else functional.linear(h, projection), c]


def _gru_cell(h: Any, projected: Any, weight: Any, bias: Any = None) -> list[Any]:
    inputs, hidden = projected.chunk(3, -1), functional.linear(h, weight, bias).chunk(3, -1)
    reset, update = ((inputs[at] + hidden[at]).sigmoid() for at in (0, 1))
    candidate = (inputs[2] + reset * hidden[2]).tanh()
    return [(h - candidate) * update + candidate]


def _plain_cell(activation: Callable[[Any], Any], h: Any, projected: Any, weight: Any) -> list[Any]:
    return [activation(functional.linear(h, weight) + projected)]


def _network(
    cell: Cell,
    x: Any,
    first: Any,
    parameters: Sequence[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Any, ...]:
    """An export that would drop out has been refused already."""
    first = first if isinstance(first, list | tuple) else [first]
    directions = 1 + bidirectional
    each, end = len(parameters) // (layers * directions), 4 if has_biases else 2
    x, last = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            own = parameters[(at := layer * directions + direction) * each :][:each]
            weights = _Layer(own[0], own[1], own[2:end], own[end:])
            state, output = _scanned(cell, x, [part[at] for part in first], weights, direction == 1)
            last.append(state)
            outputs.append(output)
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*last, strict=True))


def _scanned(cell: Cell, x: Any, state: list[Any], layer: _Layer, reverse: bool) -> tuple[Any, Any]:
    """The last state, and each frame's output."""
    # Only a GRU gates its hidden bias. The others add theirs before the loop.
    outer, inner = (layer.biases[:1], layer.biases[1:]) if cell is _gru_cell else (layer.biases, ())
    bias = functools.reduce(torch.add, outer) if outer else None
    projected = functional.linear(x, layer.input_weight, bias)

    def step(*arguments: Any) -> list[Any]:
        state = cell(*arguments)
        return [*state, state[0].clone()]  # No two results of a scan may share memory.

    frames = projected.flip(0) if reverse else projected
    state = [each.clone(memory_format=torch.contiguous_format) for each in state]
    *last, output = scan_op(step, state, [frames], (layer.hidden_weight, *inner, *layer.projection))
    return last, output.flip(0) if reverse else output


for _overload, _cell in (
    (aten.lstm.input, _lstm_cell),
    (aten.gru.input, _gru_cell),
    (aten.rnn_tanh.input, functools.partial(_plain_cell, torch.tanh)),
    (aten.rnn_relu.input, functools.partial(_plain_cell, torch.relu)),
):
    decomposes(_overload)(functools.partial(_network, _cell))
