"""Twelve kinds of model as people write them. Each takes a batch and returns its own loss."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.workloads import Batch, Shape, Workload, mlp


def _normal(rng: Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _uniform(rng: Generator, *shape: int) -> np.ndarray:
    return rng.random(shape, np.float32)


def graph_attention(lib: Any, features: int = 128, classes: int = 7) -> Any:
    """Two graph attention layers over a list of edges, which classify the labelled nodes."""
    nn, F = lib.nn, lib.nn.functional

    class Layer(nn.Module):
        def __init__(self, inputs: int, outputs: int, heads: int) -> None:
            super().__init__()
            self.heads = heads
            self.project = nn.Linear(inputs, heads * outputs, bias=False)
            self.attend_source = nn.Parameter(lib.randn(heads, outputs) * 0.1)
            self.attend_target = nn.Parameter(lib.randn(heads, outputs) * 0.1)

        def forward(self, x: Any, edges: Any) -> Any:
            source, target = edges
            h = self.project(x).view(len(x), self.heads, -1)
            scores = (h[source] * self.attend_source).sum(-1)
            scores = F.leaky_relu(scores + (h[target] * self.attend_target).sum(-1), 0.2)
            weights = (scores - scores.max()).exp()
            totals = lib.zeros(len(x), self.heads).index_add(0, target, weights)
            weights = weights / (totals[target] + 1e-16)
            messages = h[source] * weights.unsqueeze(-1)
            return lib.zeros_like(h).index_add(0, target, messages).flatten(1)

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first, self.second = Layer(features, 16, 4), Layer(64, classes, 1)

        def forward(self, x: Any, edges: Any, labels: Any, labelled: Any) -> Any:
            logits = self.second(F.elu(self.first(x, edges)), edges)
            return F.nll_loss(F.log_softmax(logits, dim=1)[labelled], labels[labelled])

    return Network()


def _graph(rng: Generator, shape: Shape) -> Batch:
    """Each node has a loop to itself and, on average, ten other edges."""
    nodes = shape[0]
    loops = np.tile(np.arange(nodes), (2, 1))
    edges = np.concatenate([rng.integers(nodes, size=(2, 10 * nodes)), loops], axis=1)
    return _normal(rng, *shape), edges, rng.integers(7, size=nodes), rng.random(nodes) < 0.3


def state_space(lib: Any, vocabulary: int = 256, width: int = 64, state: int = 16) -> Any:
    """A language model of two Mamba blocks, whose selective scan is a Python loop."""
    nn, F = lib.nn, lib.nn.functional
    inner, rank = 2 * width, width // 16

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm = nn.RMSNorm(width, eps=1e-5)
            self.in_proj = nn.Linear(width, 2 * inner, bias=False)
            self.conv = nn.Conv1d(inner, inner, 4, padding=3, groups=inner)
            self.x_proj = nn.Linear(inner, rank + 2 * state, bias=False)
            self.dt_proj = nn.Linear(rank, inner)
            self.a_log = nn.Parameter(lib.arange(1, state + 1).float().log().repeat(inner, 1))
            self.skip = nn.Parameter(lib.ones(inner))
            self.out_proj = nn.Linear(inner, width, bias=False)

        def scan(self, u: Any) -> Any:
            delta, b, c = self.x_proj(u).split([rank, state, state], dim=-1)
            delta = F.softplus(self.dt_proj(delta))
            decay = lib.exp(lib.einsum("bld,dn->bldn", delta, -self.a_log.exp()))
            drive = delta.unsqueeze(-1) * b.unsqueeze(2) * u.unsqueeze(-1)
            h, outputs = lib.zeros(len(u), inner, state), []
            for t in range(u.shape[1]):
                h = decay[:, t] * h + drive[:, t]
                outputs.append(lib.einsum("bdn,bn->bd", h, c[:, t]))
            return lib.stack(outputs, dim=1) + u * self.skip

        def forward(self, x: Any) -> Any:
            u, gate = self.in_proj(self.norm(x)).chunk(2, dim=-1)
            u = self.conv(u.transpose(1, 2))[:, :, : x.shape[1]].transpose(1, 2)
            return x + self.out_proj(self.scan(F.silu(u)) * F.silu(gate))

    return _language_model(lib, vocabulary, width, [Block(), Block(), nn.RMSNorm(width, eps=1e-5)])


def _language_model(lib: Any, vocabulary: int, width: int, layers: list[Any]) -> Any:
    """An embedding, the layers and a head, with the loss of predicting each next token."""
    nn = lib.nn

    class LanguageModel(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(vocabulary, width)
            self.layers = nn.Sequential(*layers)
            self.head = nn.Linear(width, vocabulary, bias=False)

        def forward(self, ids: Any) -> Any:
            logits = self.head(self.layers(self.tokens(ids[:, :-1])))
            return nn.functional.cross_entropy(logits.view(-1, vocabulary), ids[:, 1:].reshape(-1))

    return LanguageModel()


def autoencoder(lib: Any, widths: Shape = (3, 32, 64, 128)) -> Any:
    """4x4 convolutions of stride 2, then transposed ones, which give each pixel's logit."""
    nn = lib.nn

    class Autoencoder(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            down, up = [], []
            for inputs, outputs in pairwise(widths):
                down += [nn.Conv2d(inputs, outputs, 4, 2, 1)]
                down += [nn.InstanceNorm2d(outputs, affine=True), nn.LeakyReLU(0.2)]
            for inputs, outputs in pairwise(reversed(widths)):
                up += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)]
                up += [nn.InstanceNorm2d(outputs, affine=True), nn.ReLU()]
            self.encoder, self.decoder = nn.Sequential(*down), nn.Sequential(*up[:-2])

        def forward(self, images: Any) -> Any:
            logits = self.decoder(self.encoder(images))
            return nn.functional.binary_cross_entropy_with_logits(logits, images)

    return Autoencoder()


def physics_informed(lib: Any, width: int = 64, depth: int = 4) -> Any:
    """A tanh MLP u(x, t), fitted to Burgers' equation and to its initial and boundary values."""
    nn = lib.nn

    def derivative(y: Any, x: Any) -> Any:
        return lib.autograd.grad(y, x, grad_outputs=lib.ones_like(y), create_graph=True)[0]

    class Burgers(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            layers = []
            for inputs, outputs in pairwise([2, *[width] * depth]):
                layers += [nn.Linear(inputs, outputs), nn.Tanh()]
            self.net = nn.Sequential(*layers, nn.Linear(width, 1))

        def forward(self, points: Any, boundary: Any, values: Any) -> Any:
            x = points[:, 0:1].clone().requires_grad_(True)
            t = points[:, 1:2].clone().requires_grad_(True)
            u = self.net(lib.cat([x, t], dim=1))
            u_t, u_x = derivative(u, t), derivative(u, x)
            residual = u_t + u * u_x - 0.01 / math.pi * derivative(u_x, x)
            return lib.mean(residual**2) + nn.functional.mse_loss(self.net(boundary), values)

    return Burgers()


def _collocation_points(rng: Generator, shape: Shape) -> Batch:
    """Points (x, t) inside the domain, then 100 at t = 0 and 100 at x = -1 or 1, with u there."""
    points, boundary = _uniform(rng, *shape), _uniform(rng, 200, 2)
    points[:, 0], boundary[:, 0] = 2 * points[:, 0] - 1, 2 * boundary[:, 0] - 1
    boundary[:100, 1], boundary[100:, 0] = 0, np.sign(boundary[100:, 0])
    return points, boundary, -np.sin(np.pi * boundary[:, :1])


def llama(
    lib: Any, vocabulary: int = 2000, width: int = 192, heads: int = 6, span: int = 128
) -> Any:
    """Three Llama blocks, with the norm, rotary positions and attention written in small ops."""
    nn, F = lib.nn, lib.nn.functional
    size, shared = width // heads, 2

    class RMSNorm(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Parameter(lib.ones(width))

        def forward(self, x: Any) -> Any:
            return self.weight * (x * lib.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))

    class Attention(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
            self.k, self.v = (nn.Linear(width, width // shared, bias=False) for _ in range(2))
            rates = 1.0 / 10000 ** (lib.arange(0, size, 2).float() / size)
            angles = lib.outer(lib.arange(span).float(), rates).repeat(1, 2)
            self.register_buffer("cos", angles.cos(), persistent=False)
            self.register_buffer("sin", angles.sin(), persistent=False)
            self.register_buffer("mask", lib.tril(lib.ones(span, span)), persistent=False)

        def rotate(self, x: Any) -> Any:
            turned = lib.cat((-x[..., size // 2 :], x[..., : size // 2]), dim=-1)
            return x * self.cos[: x.shape[2]] + turned * self.sin[: x.shape[2]]

        def forward(self, x: Any) -> Any:
            batch, length, _ = x.shape
            q, k, v = (
                layer(x).view(batch, length, -1, size).transpose(1, 2)
                for layer in (self.q, self.k, self.v)
            )
            k, v = self.rotate(k).repeat_interleave(shared, 1), v.repeat_interleave(shared, 1)
            scores = self.rotate(q) @ k.transpose(-2, -1) / math.sqrt(size)
            scores = scores.masked_fill(self.mask[:length, :length] == 0, float("-inf"))
            mixed = F.softmax(scores, dim=-1) @ v
            return self.out(mixed.transpose(1, 2).contiguous().view(batch, length, width))

    class Block(nn.Module):
        def __init__(self, hidden: int) -> None:
            super().__init__()
            self.attention, self.first_norm, self.second_norm = Attention(), RMSNorm(), RMSNorm()
            self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
            self.down = nn.Linear(hidden, width, bias=False)

        def forward(self, x: Any) -> Any:
            x = x + self.attention(self.first_norm(x))
            h = self.second_norm(x)
            return x + self.down(F.silu(self.gate(h)) * self.up(h))

    blocks = [Block(8 * width // 3) for _ in range(3)]
    return _language_model(lib, vocabulary, width, [*blocks, RMSNorm()])


def policy_gradient(lib: Any, observed: int = 8, choices: int = 4) -> Any:
    """An actor and a critic under PPO's clipped objective."""
    nn, F = lib.nn, lib.nn.functional

    def network(outputs: int) -> Any:
        hidden = nn.Linear(observed, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
        return nn.Sequential(*hidden, nn.Linear(64, outputs))

    class Agent(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.actor, self.critic = network(choices), network(1)

        def forward(self, states: Any, actions: Any, old: Any, advantage: Any, returns: Any) -> Any:
            log_probs = F.log_softmax(self.actor(states), dim=-1)
            ratio = (log_probs.gather(1, actions.unsqueeze(1)).squeeze(1) - old).exp()
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            clipped = lib.clamp(ratio, 0.8, 1.2) * advantage
            policy_loss = -lib.min(ratio * advantage, clipped).mean()
            value_loss = ((self.critic(states).squeeze(-1) - returns) ** 2).mean()
            entropy = -(log_probs.exp() * log_probs).sum(-1).mean()
            return policy_loss + 0.5 * value_loss - 0.01 * entropy

    return Agent()


def _rollout(rng: Generator, shape: Shape) -> Batch:
    count = shape[0]
    states, actions = _normal(rng, *shape), rng.integers(4, size=count)
    old_log_probs = math.log(1 / 4) + 0.1 * _normal(rng, count)
    return states, actions, old_log_probs, _normal(rng, count), _normal(rng, count)


def diffusion(lib: Any, width: int = 32, steps: int = 1000) -> Any:
    """A U-Net of three levels that predicts the noise in an image, given the time step."""
    nn, F = lib.nn, lib.nn.functional

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            self.first_norm, self.second_norm = nn.GroupNorm(8, inputs), nn.GroupNorm(8, outputs)
            self.first = nn.Conv2d(inputs, outputs, 3, padding=1)
            self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
            self.time = nn.Linear(4 * width, outputs)
            self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

        def forward(self, x: Any, time: Any) -> Any:
            h = self.first(F.silu(self.first_norm(x))) + self.time(F.silu(time))[:, :, None, None]
            return self.second(F.silu(self.second_norm(h))) + self.shortcut(x)

    class UNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            wide = 4 * width
            self.time = nn.Sequential(nn.Linear(width, wide), nn.SiLU(), nn.Linear(wide, wide))
            self.stem = nn.Conv2d(3, width, 3, padding=1)
            self.down = nn.ModuleList([Block(width, width), Block(width, 2 * width)])
            self.middle = Block(2 * width, 2 * width)
            self.up = nn.ModuleList([Block(4 * width, 2 * width), Block(3 * width, width)])
            self.head = nn.Sequential(
                nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, 3, 3, padding=1)
            )
            self.register_buffer("signal", lib.cumprod(1 - lib.linspace(1e-4, 0.02, steps), dim=0))

        def predict(self, x: Any, t: Any) -> Any:
            rates = lib.exp(-math.log(10000) * lib.arange(width // 2) / (width // 2))
            angles = t[:, None].float() * rates[None]
            time = self.time(lib.cat([angles.sin(), angles.cos()], dim=-1))
            h, skips = self.stem(x), []
            for block in self.down:
                skips.append(block(h, time))
                h = F.avg_pool2d(skips[-1], 2)
            h = self.middle(h, time)
            for block in self.up:
                h = F.interpolate(h, scale_factor=2, mode="bilinear", align_corners=False)
                h = block(lib.cat([h, skips.pop()], dim=1), time)
            return self.head(h)

        def forward(self, images: Any, noise: Any, t: Any) -> Any:
            signal = self.signal[t].view(-1, 1, 1, 1)
            noisy = signal.sqrt() * images + (1 - signal).sqrt() * noise
            return F.mse_loss(self.predict(noisy, t), noise)

    return UNet()


def _noised_images(rng: Generator, shape: Shape) -> Batch:
    return 2 * _uniform(rng, *shape) - 1, _normal(rng, *shape), rng.integers(1000, size=shape[0])


_CARDINALITIES = (10, 50, 300, 1000, 5000, 20000) * 3


def click_model(lib: Any, counts: int = 13, width: int = 16) -> Any:
    """DLRM: an embedding for each categorical field, and the dot products of all pairs."""
    nn, fields = lib.nn, len(_CARDINALITIES) + 1

    class ClickModel(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tables = nn.ModuleList(nn.Embedding(rows, width) for rows in _CARDINALITIES)
            self.bottom = mlp(lib, counts, 128, 64, width)
            self.top = mlp(lib, width + fields * (fields - 1) // 2, 256, 128, 1)
            self.register_buffer("pairs", lib.tensor(np.array(np.triu_indices(fields, 1))))

        def forward(self, dense: Any, categories: Any, clicked: Any) -> Any:
            x = self.bottom(lib.log1p(dense)).relu()
            embedded = [table(categories[:, i]) for i, table in enumerate(self.tables)]
            vectors = lib.stack([x, *embedded], dim=1)
            products = lib.bmm(vectors, vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
            chance = lib.sigmoid(self.top(lib.cat([x, products], dim=1))).squeeze(1)
            return nn.functional.binary_cross_entropy(chance, clicked)

    return ClickModel()


def _impressions(rng: Generator, shape: Shape) -> Batch:
    categories = rng.integers(_CARDINALITIES, size=(shape[0], len(_CARDINALITIES)))
    clicked = (rng.random(shape[0]) < 0.25).astype(np.float32)
    return rng.poisson(3, shape).astype(np.float32), categories, clicked


def wavenet(lib: Any, levels: int = 256, width: int = 32, depth: int = 8) -> Any:
    """Gated causal convolutions of doubling dilation, which predict a sound's next sample."""
    nn, F = lib.nn, lib.nn.functional

    class Layer(nn.Module):
        def __init__(self, dilation: int) -> None:
            super().__init__()
            self.dilation = dilation
            self.conv = nn.Conv1d(width, 2 * width, 2, dilation=dilation)
            self.residual, self.skip = nn.Conv1d(width, width, 1), nn.Conv1d(width, 2 * width, 1)

        def forward(self, x: Any) -> tuple[Any, Any]:
            signal, gate = self.conv(F.pad(x, (self.dilation, 0))).chunk(2, dim=1)
            h = lib.tanh(signal) * lib.sigmoid(gate)
            return x + self.residual(h), self.skip(h)

    class WaveNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.samples = nn.Embedding(levels, width)
            self.layers = nn.ModuleList(Layer(2**index) for index in range(depth))
            self.mix = nn.Conv1d(2 * width, 2 * width, 1)
            self.head = nn.Conv1d(2 * width, levels, 1)

        def forward(self, sound: Any) -> Any:
            x, total = self.samples(sound[:, :-1]).transpose(1, 2), 0
            for layer in self.layers:
                x, skip = layer(x)
                total = total + skip
            return F.cross_entropy(self.head(F.relu(self.mix(F.relu(total)))), sound[:, 1:])

    return WaveNet()


def bidirectional_gru(lib: Any, vocabulary: int = 5000, width: int = 100, hidden: int = 128) -> Any:
    """A classifier of padded texts: two GRU layers, and attention over their outputs."""
    nn = lib.nn

    class Classifier(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words = nn.Embedding(vocabulary, width, padding_idx=0)
            self.gru = nn.GRU(width, hidden, 2, batch_first=True, dropout=0.2, bidirectional=True)
            self.score, self.head = nn.Linear(2 * hidden, 1), nn.Linear(2 * hidden, 5)
            self.dropout = nn.Dropout(0.2)

        def forward(self, ids: Any, labels: Any) -> Any:
            states, _ = self.gru(self.dropout(self.words(ids)))
            scores = self.score(states).squeeze(-1).masked_fill(ids == 0, -1e9)
            summary = (scores.softmax(dim=1).unsqueeze(-1) * states).sum(dim=1)
            return nn.functional.cross_entropy(self.head(self.dropout(summary)), labels)

    return Classifier()


def _padded_texts(rng: Generator, shape: Shape) -> Batch:
    count, longest = shape
    within = np.arange(longest) < rng.integers(longest // 2, longest + 1, size=(count, 1))
    return rng.integers(1, 5000, size=shape) * within, rng.integers(5, size=count)


def vit(lib: Any, side: int = 32, patch: int = 4, width: int = 128, heads: int = 4) -> Any:
    """A vision Transformer of four blocks, with a class token and dropout in its attention."""
    nn, F = lib.nn, lib.nn.functional

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(0.1)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), nn.Dropout(0.1), down)

        def forward(self, x: Any) -> Any:
            qkv = self.qkv(self.norm(x)).reshape(*x.shape[:2], 3, heads, -1)
            q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
            mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1 if self.training else 0.0)
            x = x + self.dropout(self.out(mixed.transpose(1, 2).reshape(x.shape)))
            return x + self.dropout(self.mlp(x))

    class ViT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.patches = nn.Conv2d(3, width, patch, stride=patch)
            self.token = nn.Parameter(lib.zeros(1, 1, width))
            self.positions = nn.Parameter(lib.randn(1, (side // patch) ** 2 + 1, width) * 0.02)
            self.blocks = nn.Sequential(*(Block() for _ in range(4)), nn.LayerNorm(width))
            self.head = nn.Linear(width, 10)

        def forward(self, images: Any, labels: Any) -> Any:
            x = self.patches(images).flatten(2).transpose(1, 2)
            x = lib.cat([self.token.expand(len(x), -1, -1), x], dim=1) + self.positions
            return F.cross_entropy(self.head(self.blocks(x)[:, 0]), labels, label_smoothing=0.1)

    return ViT()


def mobile(lib: Any) -> Any:
    """Inverted residual blocks with squeeze-and-excite. Every other one expands in groups."""
    nn, F = lib.nn, lib.nn.functional

    def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int, size: int, stride: int, groups: int) -> None:
            super().__init__()
            wide = 4 * inputs
            self.residual = stride == 1 and inputs == outputs
            self.expand = conv_norm(inputs, wide, 1, groups=groups)
            self.depthwise = conv_norm(wide, wide, size, stride, groups=wide)
            self.squeeze, self.excite = nn.Conv2d(wide, inputs, 1), nn.Conv2d(inputs, wide, 1)
            self.project = conv_norm(wide, outputs, 1)

        def forward(self, x: Any) -> Any:
            h = F.hardswish(self.depthwise(F.relu6(self.expand(x))))
            h = h * F.hardsigmoid(self.excite(F.relu(self.squeeze(F.adaptive_avg_pool2d(h, 1)))))
            return x + self.project(h) if self.residual else self.project(h)

    class MobileNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.features = nn.Sequential(
                *(conv_norm(3, 16, 3, 2), nn.Hardswish()),
                *(Block(16, 24, 3, 2, 1), Block(24, 24, 3, 1, 2)),
                *(Block(24, 40, 5, 2, 1), Block(40, 40, 5, 1, 4)),
                *(Block(40, 80, 3, 2, 1), Block(80, 80, 3, 1, 4)),
            )
            self.head = nn.Sequential(nn.Linear(80, 256), nn.Hardswish(), nn.Linear(256, 10))

        def forward(self, images: Any, labels: Any) -> Any:
            return F.cross_entropy(self.head(self.features(images).mean((2, 3))), labels)

    return MobileNet()


def _labelled_images(rng: Generator, shape: Shape) -> Batch:
    return _normal(rng, *shape), rng.integers(10, size=shape[0])


def _pixels(rng: Generator, shape: Shape) -> Batch:
    return (_uniform(rng, *shape),)


def _sequences(vocabulary: int) -> Any:
    return lambda rng, shape: (rng.integers(vocabulary, size=shape),)


EVERYDAY = {
    "graph": Workload(graph_attention, (3000, 128), draw=_graph),
    "scan": Workload(state_space, (4, 65), draw=_sequences(256)),
    "autoencoder": Workload(autoencoder, (16, 3, 64, 64), draw=_pixels),
    "physics": Workload(physics_informed, (2000, 2), draw=_collocation_points, second_order=True),
    "llama": Workload(llama, (8, 129), draw=_sequences(2000)),
    "policy": Workload(policy_gradient, (64, 8), draw=_rollout),
    "unet": Workload(diffusion, (8, 3, 32, 32), draw=_noised_images),
    "click": Workload(click_model, (512, 13), draw=_impressions),
    "wavenet": Workload(wavenet, (4, 2001), draw=_sequences(256)),
    "gru": Workload(bidirectional_gru, (32, 50), draw=_padded_texts, dropout=True),
    "vit": Workload(vit, (32, 3, 32, 32), draw=_labelled_images, dropout=True),
    "mobile": Workload(mobile, (32, 3, 64, 64), draw=_labelled_images),
}
