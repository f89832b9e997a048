"""A denoising diffusion model with a small Transformer, on 8x8 images of one bright quadrant."""

import argparse
import copy
import math

import torch
import torch.nn.functional as F
from einops import einsum, pack, rearrange, reduce, repeat, unpack
from einops.layers.torch import Rearrange
from torch import nn
from torch.amp import autocast
from torch.cuda.amp import GradScaler

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--timesteps", type=int, default=20)
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--lr", type=float, default=4e-3)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

assert tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 0), "PyTorch 2 is needed"
torch.manual_seed(args.seed)
torch.cuda.manual_seed_all(args.seed)
torch.backends.cuda.matmul.allow_tf32 = True
torch.backends.cudnn.allow_tf32 = True
if torch.cuda.is_available():
    device = "cuda"
elif hasattr(torch.backends, "mps") and torch.backends.mps.is_available():
    device = "mps"
else:
    device = "cpu"


class Attention(nn.Module):
    def __init__(self, dim, heads=2):
        super().__init__()
        self.heads = heads
        self.to_qkv = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim, bias=False))
        self.to_out = nn.Linear(dim, dim)

    def forward(self, x):
        q, k, v = rearrange(
            self.to_qkv(x), "b n (three h d) -> three b h n d", three=3, h=self.heads
        )
        weights = (einsum(q, k, "b h i d, b h j d -> b h i j") * q.shape[-1] ** -0.5).softmax(
            dim=-1
        )
        return self.to_out(rearrange(weights @ v, "b h n d -> b n (h d)"))


class Denoiser(nn.Module):
    """Predicts the clean image from a noisy one and its step."""

    def __init__(self, dim=32):
        super().__init__()
        self.to_tokens = nn.Sequential(
            Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4), nn.Linear(16, dim)
        )
        self.positions = nn.Parameter(0.1 * torch.randn(4, dim))
        frequencies = torch.exp(-math.log(100) * torch.linspace(0, 1, dim // 2))
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.attention = Attention(dim)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim)
        )
        self.to_image = nn.Sequential(
            nn.Linear(dim, 16), Rearrange("b (h w) (p q c) -> b c (h p) (w q)", h=2, p=4, q=4)
        )

    def forward(self, images, t):
        angles = rearrange(t, "b -> b 1") * self.frequencies
        tokens = self.to_tokens(images) + repeat(self.positions, "n d -> b n d", b=len(images))
        x, shapes = pack([torch.cat((angles.sin(), angles.cos()), dim=-1), tokens], "b * d")
        x = x + self.attention(x)
        x = x + self.feed_forward(x)
        return self.to_image(unpack(x, shapes, "b * d")[1])


class Diffusion(nn.Module):
    def __init__(self, model, timesteps):
        super().__init__()
        self.model = model
        times = torch.arange(timesteps + 1, dtype=torch.float64) / timesteps
        curve = torch.cos((times + 0.008) / 1.008 * math.pi / 2) ** 2
        betas = torch.clip(1 - curve[1:] / curve[:-1], 0, 0.999)
        self.register_buffer("signal", torch.cumprod(1 - betas, dim=0).to(torch.float32))
        self.register_buffer("signal_before", F.pad(self.signal[:-1], (1, 0), value=1.0))

    @autocast("cuda", enabled=False)
    def add_noise(self, images, t):
        signal = rearrange(self.signal.gather(-1, t), "b -> b 1 1 1")
        return signal.sqrt() * images + (1 - signal).sqrt() * torch.randn_like(images)

    def forward(self, images):
        t = torch.randint(0, len(self.signal), (len(images),), device=images.device).long()
        errors = F.mse_loss(self.model(self.add_noise(images, t), t), images, reduction="none")
        return reduce(errors, "b ... -> b", "mean").mean()

    @torch.inference_mode()
    def sample(self, count):
        x = torch.randn((count, 1, 8, 8), device=self.signal.device)
        for step in reversed(range(len(self.signal))):
            t = torch.full((count,), step, device=x.device, dtype=torch.long)
            clean = self.model(x, t).clamp_(-1.0, 1.0)
            now, before = self.signal[step], self.signal_before[step]
            noise = (x - now.sqrt() * clean) / (1 - now).sqrt()
            x = before.sqrt() * clean + (1 - before).sqrt() * noise
        return x


patterns = repeat(torch.eye(4, device=device) * 2 - 1, "n (h w) -> n 1 (h 4) (w 4)", h=2)
diffusion = Diffusion(Denoiser(), args.timesteps).to(device)
ema = copy.deepcopy(diffusion).requires_grad_(False)
optimizer = torch.optim.AdamW(diffusion.parameters(), lr=args.lr, betas=(0.9, 0.99))
scaler = GradScaler(enabled=args.amp)

for step in range(args.steps):
    with autocast(device_type=device, enabled=args.amp):
        loss = diffusion(patterns[torch.randint(4, (args.batch_size,))])
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(diffusion.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)
    for average, parameter in zip(ema.parameters(), diffusion.parameters()):
        average.data.lerp_(parameter.data, 1 - min(0.95, step / (step + 10)))

torch.save({"ema": ema.state_dict(), "scaler": scaler.state_dict(), "step": step}, "model.pt")
diffusion.load_state_dict(torch.load("model.pt", map_location=device, weights_only=True)["ema"])
samples = diffusion.eval().sample(64)
distances, nearest = (torch.cdist(samples.flatten(1), patterns.flatten(1)) / 8).min(dim=1)
counts = torch.bincount(nearest, minlength=4).tolist()
print(f"distance to the nearest pattern: {distances.median():.2f}, counts: {counts}")
assert distances.median() < 0.25 and min(counts) > 0  # the mean image is at 0.87
