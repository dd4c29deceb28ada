"""Seeded damage to Keras configs."""

import copy
import json
import random

import binweights as bw
from binweights.architecture import KINDS
from binweights.shapes import infer_shapes

JUNK = [None, True, 0, -1, 1, 3, 2**70, 0.5, float("nan"), "", "same", "Dense", "\ud800", [], [[]]]
JUNK += [{}, [None], [1, 2, 3], ["x", 0, 0], {"class_name": []}, {"class_name": "Sequential"}]


def mutated(config, chance):
    """A copy with one to three values replaced, removed or swapped with another."""
    config = copy.deepcopy(config)
    places, pending = [], [config]
    for holder in pending:
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            if not str(key).endswith(("initializer", "regularizer", "constraint", "dtype")):
                places.append((holder, key))
                pending += [holder[key]] * isinstance(holder[key], dict | list)
    values = [copy.deepcopy(holder[key]) for holder, key in chance.sample(places, 3)]
    for holder, key in chance.sample(places, chance.randint(1, 3)):
        holder[key] = copy.deepcopy(chance.choice(JUNK + values * 3))
        if isinstance(holder, dict) and chance.random() < 0.2:
            del holder[key]
    return config


def check_mutations(path, config, folder, rounds):
    """Whatever the config says, the outcome is all the weights and a sound graph, or our error."""
    with bw.open(path) as weights:
        expected = sorted(weights.info(name).source_name for name in weights)
    chance, opened = random.Random(path.name), 0
    for _ in range(rounds):
        (folder / "mutated.json").write_text(json.dumps(mutated(config, chance)))
        try:
            weights = bw.open(path, config=folder / "mutated.json")
        except bw.BinweightsError as error:
            if "--config" not in str(error):
                raise
            continue
        with weights:
            opened += 1
            assert sorted(weights.info(name).source_name for name in weights) == expected
            layers, problems, before = weights.source.architecture.layers, [], set()
            assert infer_shapes(layers, problems=problems) == layers
            assert not problems
            for found in layers:
                assert set(found.settings) == set(KINDS[found.kind].settings)
                assert {name for name, _ in found.inputs} <= before
                assert set(found.weights.values()) <= set(weights)
                before.add(found.name)
    return opened
