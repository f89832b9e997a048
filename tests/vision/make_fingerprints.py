"""Record torchvision's results, and print how far nove's are from them, element by element."""

import importlib
import json
import warnings
from unittest.mock import patch

import numpy as np
import torch

import nove
from nove.backend.random import current_stream
from tests.vision.fingerprints import CASES, FILE, arrays, fingerprint


def import_torchvision():
    """Its compiled ops may not fit this build of PyTorch. No case needs them."""
    with patch.object(torch.library, "register_fake", lambda *args, **options: lambda f: f):
        return importlib.import_module("torchvision")


def draw_from_nove():
    """Give torchvision the draws that nove gets, so that random transforms can be compared."""

    def draw(method, *args):
        return torch.as_tensor(np.asarray(getattr(current_stream().numpy, method)(*args)))

    def randint(*args, low=0, high=None, size=None, dtype=None):
        if size is None:
            *args, size = args
        low, high = [low, *args][-2:] if args else (low, high)
        return draw("integers", low, high, tuple(size))

    torch.manual_seed = nove.manual_seed
    torch.randint = randint
    torch.rand = lambda size: draw("random", size)
    torch.randperm = lambda count: draw("permutation", count)
    torch.randn_like = lambda x, **options: torch.from_numpy(nove.randn(*x.shape).numpy())
    torch._sample_dirichlet = lambda x: draw("dirichlet", x[0].tolist(), len(x)).float()
    torch.distributions.Beta.sample = lambda self, shape: draw(
        "beta", self.concentration1.item(), self.concentration0.item()
    )
    uniform_, normal_ = torch.Tensor.uniform_, torch.Tensor.normal_
    torch.Tensor.uniform_ = lambda x, *ends, **options: (
        uniform_(x, *ends, **options) if options else draw("uniform", *map(float, ends), x.shape)
    )
    torch.Tensor.normal_ = lambda x, *args, **options: (
        normal_(x, *args, **options) if args else draw("standard_normal", x.shape).float()
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torchvision = import_torchvision()
    importlib.import_module("torchvision.transforms.v2")
    draw_from_nove()
    for path in FILE.parent.glob("test_*.py"):
        importlib.import_module(f"tests.vision.{path.stem}")
    lines = []
    for name, (compute, tolerance) in CASES.items():
        theirs = compute(torch, torchvision)
        lines.append(json.dumps([name, *fingerprint(theirs)]) + "\n")
        pairs = list(zip(arrays(compute(nove, nove.vision)), arrays(theirs), strict=True))
        if kinds := [(ours[0], other[0]) for ours, other in pairs if ours[0] != other[0]]:
            print(name, "gives {}, not {}".format(*kinds[0]))
            continue
        errors = np.concatenate([abs(ours[1] - other[1]).ravel() for ours, other in pairs])
        if errors.max(initial=0) > 2e-5:
            wrong = (
                f"{np.mean(errors > 2e-5):.2%} of the values differ, by up to {errors.max():.2g}"
            )
            print(f"{name}: {wrong} (tolerance {tolerance})")
    FILE.write_text("".join(lines), "utf-8")
