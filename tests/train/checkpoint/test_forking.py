import subprocess
import sys
from pathlib import Path

SCRIPT = """
import os, signal, nove
from nove import nn

nove.set_num_threads(2)
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
optimizer, x = nove.optim.AdamW(model.parameters()), nove.randn(256, 256)

def step():
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()

step()
if child := os.fork():
    os.waitpid(child, 0)
signal.alarm(120)  # so that a child that hangs is not left behind
print(step(), step(), flush=True)
if not child:
    os._exit(0)
"""


def test_a_child_forked_after_a_step_trains_as_its_parent_does():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[3])
    child, parent = (list(map(float, line.split())) for line in output.splitlines())
    assert child == parent and child[1] < child[0]
