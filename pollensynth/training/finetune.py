"""Starting from another run's weights."""

from pollensynth.models.hieraedgenet import HieraEdgeNet
from pollensynth.models.run import Run
from pollensynth.taxonomy import label_key


def inherit(parent: Run, class_names: list[str]) -> HieraEdgeNet:
    """The parent's network for other classes. Those that it knows keep their outputs."""
    network = HieraEdgeNet(len(class_names), parent.network.architecture, parent.network.class_channels)
    known = {label_key(name): row for row, name in enumerate(parent.card.class_names)}
    kept = {row: known[label_key(name)] for row, name in enumerate(class_names) if label_key(name) in known}
    weights, fresh = parent.network.state_dict(), network.state_dict()
    for name in network.class_output_names():
        fresh[name][list(kept)] = weights[name][list(kept.values())]
        weights[name] = fresh[name]
    network.load_state_dict(weights)
    return network
