"""Keras files: readable names, model order, roles, training state and the architecture.

config.py reads a config into a tree of nodes. The file's arrays are attached to those nodes, by
legacy.py and named.py or by numbered.py; without a config, recognize.py makes the nodes from the
arrays. describe.py then names the tensors, and has graph.py make the architecture.
"""

from .reading import interpret

__all__ = ["interpret"]
