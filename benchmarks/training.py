"""Steps of training with and without eqsat, run eagerly.

    python benchmarks/training.py [--turns N] [STEP ...]

A step is the forward and the backward pass. A time is CPU time on one thread. The two forms take turns, and a ratio is
the median over the turns. The gradients are compared first, on other inputs than the example.
"""

import argparse
import statistics
import time

import torch
import torch.nn.functional as F
from torch import nn

import eqsat

WARM_UPS = 2
TOLERANCE = 1e-3  # of the largest gradient of a parameter
TIE = 0.03
WORDS, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 4096, 256, 4, 2, 4, 128
NODES, EDGES, FEATURES = 2000, 16000, 128


class Adapted(nn.Module):
    """A layer with a low-rank adapter beside it."""

    def __init__(self, inputs, outputs, rank=8):
        super().__init__()
        self.base = nn.Linear(inputs, outputs)
        self.down, self.up = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs, bias=False)

    def forward(self, x):
        return self.base(x) + 2 * self.up(self.down(x))


class Block(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), linear(WIDTH, 3 * WIDTH), linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), linear(WIDTH, 4 * WIDTH), nn.GELU(), linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, 2))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class LanguageModel(nn.Module):
    def __init__(self, linear, only_last):
        super().__init__()
        self.words, self.only_last = nn.Embedding(WORDS, WIDTH), only_last
        self.blocks = nn.Sequential(*(Block(linear) for _ in range(LAYERS)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False)

    def forward(self, ids, labels):
        logits = self.head(self.norm(self.blocks(self.words(ids))))
        if self.only_last:
            return F.cross_entropy(logits[:, -1], labels[:, -1])
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


class GraphNetwork(nn.Module):
    """Each edge's message is computed from the features of its two ends."""

    def __init__(self):
        super().__init__()
        self.messages = nn.ModuleList(nn.Linear(2 * FEATURES, FEATURES) for _ in range(LAYERS))
        self.updates = nn.ModuleList(nn.Linear(FEATURES, FEATURES) for _ in range(LAYERS))

    def forward(self, x, senders, receivers, targets):
        for message, update in zip(self.messages, self.updates):
            sent = message(torch.cat([x[senders], x[receivers]], 1)).tanh()
            x = x + update(torch.zeros_like(x).index_add(0, receivers, sent))
        return (x - targets).square().mean()


def with_adapters():
    model = LanguageModel(Adapted, only_last=False)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(".down." in name or ".up." in name)
    return model


def text():
    return tuple(torch.randint(WORDS, (2, BATCH, LENGTH)))


def graph():
    return torch.randn(NODES, FEATURES), *torch.randint(NODES, (2, EDGES)), torch.randn(NODES, FEATURES)


STEPS = {
    "lora": (with_adapters, text),
    "last-token": (lambda: LanguageModel(nn.Linear, only_last=True), text),
    "graph-network": (GraphNetwork, graph),
}


def measured(make, draw, turns):
    """Milliseconds without eqsat, the ratio with it, and the largest error of a gradient."""
    torch.manual_seed(0)
    model, example, fresh = make(), draw(), draw()
    forms = model, eqsat.optimize(model, example_inputs=example, trainable=True).model
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def step(form):
        return torch.autograd.grad(form(*fresh), learned, materialize_grads=True)

    error = max(float((a - b).abs().max() / a.abs().max()) for a, b in zip(*map(step, forms)))
    if not error <= TOLERANCE:
        raise SystemExit(f"a gradient differs by {error:.1e}")
    times = [[] for _ in forms]
    for _ in range(WARM_UPS + turns):
        for form, own in zip(forms, times):
            started = time.process_time()
            step(form)
            own.append(time.process_time() - started)
    before, after = (own[WARM_UPS:] for own in times)
    return 1000 * statistics.median(before), statistics.median(b / a for a, b in zip(before, after)), error


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="STEP", help=", ".join(STEPS))
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"PyTorch {torch.__version__}\n")
    print("| Step | Eager, ms | with eqsat | Error of the gradients |\n| --- | --- | --- | --- |")
    for name in options.names or STEPS:
        milliseconds, ratio, error = measured(*STEPS[name], options.turns)
        verdict = " (a loss)" if ratio > 1 + TIE else " (a tie)" if ratio > 1 - TIE else ""
        print(f"| {name} | {milliseconds:.1f} | {ratio:.2f}{verdict} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
