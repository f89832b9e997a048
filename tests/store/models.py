"""Small stores for the tests, and a way to tell whether one has changed."""

import io

import numpy as np

import nove
from nove import nn


def store_of(tensors, name=None):
    """A store with these dotted names. Floats become parameters, the rest buffers."""
    root = nove.ParamStore(name)
    for dotted, tensor in tensors.items():
        *path, last = dotted.split(".")
        store = root
        for segment in path:
            if segment not in store.children:
                store.set_child(nove.ParamStore(segment))
            store = store.children[segment]
        if isinstance(tensor, nn.Parameter):
            store.set_param(last, tensor)
        elif tensor.is_floating_point():
            store.set_param(last, nn.Parameter(tensor))
        else:
            store.set_buffer(last, tensor)
    return root


def classifier(classes=3, device="cpu", name=None):
    return store_of(
        {
            "encoder.weight": nove.randn(4, 5).to(device),
            "encoder.bias": nove.randn(4).to(device),
            "encoder.steps": nove.randint(1, 10**6, ()).to(device),
            "head.weight": nove.randn(classes, 4).to(device),
            "head.bias": nove.randn(classes).to(device),
        },
        name,
    )


def tied(device="cpu"):
    weight = nn.Parameter(nove.randn(6, 2).to(device))
    return store_of({"embed.weight": weight, "head.weight": weight, "bias": weight.detach()[0] + 1})


def bits(tensors):
    """Each tensor's dtype, shape and bytes, for a store or a dict."""
    if isinstance(tensors, nove.ParamStore):
        tensors = tensors.state_dict()
    arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    return {name: (a.dtype, a.shape, np.asarray(a).tobytes()) for name, a in arrays.items()}


class Counting(io.BytesIO):
    """A binary file that counts the bytes read from it."""

    count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data
