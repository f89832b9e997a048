"""PPO with a Gaussian policy. A point mass must be pushed to the origin and kept there."""

import argparse
import random
import time

import numpy as np
import torch
import torch.nn as nn
import torch.optim as optim
from torch.distributions.normal import Normal
from torch.utils.tensorboard import SummaryWriter


def parse_args():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-cuda", action="store_true")
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--num-envs", type=int, default=32)
    parser.add_argument("--num-steps", type=int, default=24)
    parser.add_argument("--learning-rate", type=float, default=5e-3)
    parser.add_argument("--gamma", type=float, default=0.9)
    parser.add_argument("--gae-lambda", type=float, default=0.95)
    parser.add_argument("--update-epochs", type=int, default=3)
    parser.add_argument("--minibatches", type=int, default=3)
    parser.add_argument("--clip", type=float, default=0.2)
    return parser.parse_args()


class PointMasses:
    """A batch of environments. An observation is a position and a velocity in the plane."""

    def __init__(self, count, horizon, seed):
        self.count, self.horizon, self.rng = count, horizon, np.random.default_rng(seed)

    def reset(self):
        self.position = self.rng.uniform(-1, 1, (self.count, 2))
        self.velocity, self.time = np.zeros((self.count, 2)), 0
        return np.concatenate([self.position, self.velocity], axis=1)

    def step(self, action):
        self.velocity = 0.6 * self.velocity + 0.1 * np.clip(action, -1, 1)
        self.position = self.position + self.velocity
        self.time += 1
        reward = -np.linalg.norm(self.position, axis=1)
        done = np.full(self.count, self.time == self.horizon)
        observation = np.concatenate([self.position, self.velocity], axis=1)
        return self.reset() if done.all() else observation, reward, done


def mlp(outputs, gain):
    first, last = nn.Linear(4, 32), nn.Linear(32, outputs)
    for layer, scale in (first, nn.init.calculate_gain("tanh")), (last, gain):
        torch.nn.init.orthogonal_(layer.weight, scale)
        torch.nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.Tanh(), last)


class ActorCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = mlp(2, 0.01), mlp(1, 1.0)
        self.log_std = nn.Parameter(torch.full((1, 2), -0.5))

    def forward(self, observation):
        mean = self.actor(observation)
        return Normal(mean, self.log_std.expand_as(mean).exp()), self.critic(observation).view(-1)


@torch.no_grad()
def collect(agent, envs, args, device):
    rows, observation = [], torch.Tensor(envs.reset()).to(device)
    for _ in range(args.num_steps):
        policy, value = agent(observation)
        action = policy.sample()
        following, reward, done = envs.step(action.cpu().numpy())
        reward, done = torch.tensor(reward).float().to(device), torch.Tensor(done).to(device)
        rows.append((observation, action, policy.log_prob(action).sum(1), value, reward, done))
        observation = torch.as_tensor(following, dtype=torch.float32, device=device)
    observations, actions, log_probs, values, rewards, dones = map(torch.stack, zip(*rows))

    advantages, running, next_value = torch.zeros_like(rewards), 0, agent(observation)[1]
    for t in reversed(range(args.num_steps)):
        delta = rewards[t] + args.gamma * next_value * (1.0 - dones[t]) - values[t]
        advantages[t] = running = delta + args.gamma * args.gae_lambda * (1.0 - dones[t]) * running
        next_value = values[t]
    batch = observations, actions, log_probs, advantages, advantages + values
    return [each.flatten(0, 1) for each in batch], rewards.sum(0).mean().item()


if __name__ == "__main__":
    args = parse_args()
    writer = SummaryWriter(f"runs/ppo_{args.seed}_{int(time.time())}")
    writer.add_text("settings", "\n".join(f"- {k}: {v}" for k, v in vars(args).items()))
    random.seed(args.seed)
    np.random.seed(args.seed)
    torch.manual_seed(args.seed)
    torch.backends.cudnn.deterministic = True
    device = torch.device("cuda" if torch.cuda.is_available() and not args.no_cuda else "cpu")

    envs = PointMasses(args.num_envs, args.num_steps, args.seed)
    agent = ActorCritic().to(device)
    optimizer = optim.Adam(agent.parameters(), lr=args.learning_rate, eps=1e-5)
    returns = []
    for iteration in range(args.iterations):
        optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - iteration / args.iterations)
        batch, episode_return = collect(agent, envs, args, device)
        returns.append(episode_return)
        for _ in range(args.update_epochs):
            for rows in np.array_split(np.random.permutation(len(batch[0])), args.minibatches):
                observation, action, old_log_prob, advantage, target = (x[rows] for x in batch)
                policy, value = agent(observation)
                ratio = (policy.log_prob(action).sum(1) - old_log_prob).exp()
                advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
                clipped = torch.clamp(ratio, 1 - args.clip, 1 + args.clip)
                policy_loss = -torch.min(ratio * advantage, clipped * advantage).mean()
                value_loss = nn.functional.smooth_l1_loss(value, target)
                loss = policy_loss + 0.5 * value_loss - 1e-3 * policy.entropy().sum(1).mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
                optimizer.step()
        writer.add_scalar("charts/return", episode_return, iteration)
        writer.add_scalar("losses/value", value_loss, iteration)
    writer.close()
    torch.save(agent.state_dict(), "agent.pt")

    print(f"return: {returns[0]:.1f} -> {returns[-1]:.1f}")
    assert returns[-1] > -9  # standing still gives -18
