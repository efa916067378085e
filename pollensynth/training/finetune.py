"""Starting from another run's weights."""

from pollensynth.models.architectures import make_network
from pollensynth.models.network import Network, load_weights
from pollensynth.models.run import Run
from pollensynth.taxonomy import label_key


def inherit(parent: Run, class_names: list[str]) -> Network:
    """The parent's network for other classes. Those that it knows keep their outputs."""
    network = make_network(len(class_names), parent.card, parent.network.class_channels)
    known = {label_key(name): row for row, name in enumerate(parent.card.class_names)}
    kept = {row: known[label_key(name)] for row, name in enumerate(class_names) if label_key(name) in known}
    weights = parent.network.state_dict()
    outputs = {id(parameter) for layer in network.class_outputs() for parameter in layer.parameters()}
    for name, parameter in network.named_parameters():
        if id(parameter) in outputs:
            old = weights[name].unflatten(0, (network.anchors, -1))
            # A pruned parent has fewer inputs.
            new = parameter.detach()[(slice(None), *map(slice, old.shape[2:]))].clone()
            new.unflatten(0, (network.anchors, -1))[:, list(kept)] = old[:, list(kept.values())]
            weights[name] = new
    load_weights(network, weights)
    return network
