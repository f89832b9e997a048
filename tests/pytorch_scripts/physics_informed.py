"""Solves the heat equation u_t = k u_xx, and finds k from a few measurements: Adam, then L-BFGS."""

import argparse
from collections import OrderedDict

import numpy as np
import torch
from torch.autograd import Variable, grad

parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=16)
parser.add_argument("--points", type=int, default=128)
parser.add_argument("--adam-steps", type=int, default=30)
parser.add_argument("--lbfgs-steps", type=int, default=150)
args = parser.parse_args()

torch.set_default_dtype(torch.float64)
torch.manual_seed(1234)
np.random.seed(1234)
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
print(f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}, on {device}")

TRUE_K = 0.1


def exact(x, t):
    return torch.exp(-TRUE_K * torch.pi**2 * t) * torch.sin(torch.pi * x)


class Network(torch.nn.Module):
    def __init__(self, sizes):
        super().__init__()
        layers = OrderedDict()
        for i in range(len(sizes) - 1):
            layers[f"linear_{i}"] = torch.nn.Linear(sizes[i], sizes[i + 1])
            torch.nn.init.xavier_normal_(layers[f"linear_{i}"].weight.data)
            layers[f"tanh_{i}"] = torch.nn.Tanh()
        layers.popitem()
        self.layers = torch.nn.Sequential(layers)
        self.register_parameter("log_k", torch.nn.Parameter(torch.tensor([-1.0])))

    def forward(self, x, t):
        return self.layers(2 * torch.cat([x, t], dim=1) - 1)


def derivative(u, x):
    return grad(u, x, grad_outputs=torch.ones_like(u), retain_graph=True, create_graph=True)[0]


model = Network([2, args.width, args.width, 1]).to(device)
x, t = (
    Variable(torch.from_numpy(column).to(device), requires_grad=True)
    for column in np.random.rand(2, args.points, 1)
)
x_data, t_data = torch.rand(2, 40, 1, device=device).unbind()
u_data, mse = exact(x_data, t_data), torch.nn.MSELoss()


def closure():
    optimizer.zero_grad()
    u = model(x, t)
    residual = derivative(u, t) - model.log_k.exp() * derivative(derivative(u, x), x)
    loss = torch.mean(residual**2) + 10 * mse(model(x_data, t_data), u_data)
    loss.backward()
    return loss


optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(args.adam_steps):
    optimizer.step(closure)
optimizer = torch.optim.LBFGS(
    model.parameters(),
    lr=1.0,
    max_iter=args.lbfgs_steps,
    history_size=20,
    tolerance_change=np.finfo(float).eps,
    line_search_fn="strong_wolfe",
)
optimizer.step(closure)
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "pinn.pt")

axis = torch.linspace(0, 1, 20, device=device)
grid = [each.reshape(-1, 1) for each in torch.meshgrid(axis, axis, indexing="ij")]
with torch.no_grad():
    error = torch.linalg.norm(model(*grid) - exact(*grid), 2) / torch.linalg.norm(exact(*grid), 2)
k = model.log_k.exp().item()
print(f"relative error {error.item():.2e}, k = {k:.4f}")
assert error.dtype == torch.float64 and error < 0.05 and abs(k - TRUE_K) < 0.01
