"""Tells an export that was made in training mode."""

import re
from typing import Any

import torch

from kernelwire.errors import InvalidArgument
from kernelwire.exported.aten import arguments_of, name_of

_RANDOM_IN_TRAINING = re.compile("dropout|rrelu|Drop(out|Path|Block)|StochasticDepth")


def check_not_training(exported: Any) -> None:
    graphs = [each.graph for each in exported.graph_module.modules() if hasattr(each, "graph")]
    for node in (node for graph in graphs for node in graph.nodes):
        if hasattr(node.target, "_schema") and _trains(node):
            path, _ = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
            raise InvalidArgument(
                f"the model was exported in training mode, as {name_of(node.target)} in "
                f"{path or 'forward'} shows; call model.eval() before the export, and give "
                "training=self.training to functions such as F.dropout"
            )


def _trains(node: Any) -> bool:
    """Whether it would give other results after `eval()`."""
    given = {form.name: value for form, value in arguments_of(node)}
    flags = [given[name] for name in ("train", "training", "use_input_stats") if name in given]
    if not flags:
        # In an export that was decomposed already, only the draw is left of some layers.
        is_draw = torch.Tag.nondeterministic_seeded in node.target.tags
        # Stochastic depth is written by hand, so only its layer's class tells.
        _, layer = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
        origin = f"{node.meta.get('torch_fn', ('', ''))[1]} {str(layer).rpartition('.')[2]}"
        return bool(given.get("dropout_p") or (is_draw and _RANDOM_IN_TRAINING.search(origin)))
    if flags[0] is False:
        return False
    if "norm" in name_of(node.target):  # One that keeps no statistics is the same in both modes.
        return given.get("running_mean") is not None
    return given.get("p", given.get("dropout")) != 0 and given.get("num_layers") != 1
