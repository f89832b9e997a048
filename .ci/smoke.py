"""Train, save and load with an installed nove. The argument is the extra that it came with."""

import sys
import tempfile
from pathlib import Path

import nove
import nove.nn.functional as F
from nove import nn, optim

package = Path(nove.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()


def build() -> nn.Module:
    """A network that is wide enough for the tuned kernels to take it."""
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 2))


nove.manual_seed(0)
inputs = nove.randn(256, 64)
labels = (inputs[:, 0] > 0).long()
model = build()
optimizer = optim.AdamW(model.parameters(), lr=0.01)
for _ in range(50):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
assert loss.item() < 0.05, loss

with tempfile.TemporaryDirectory() as folder:
    restored = build()
    restored.store.load(model.store.save(folder))
assert nove.equal(restored(inputs), model(inputs))
assert ("nove.cpu.linalg" in sys.modules) == ("fast" in sys.argv[1])
