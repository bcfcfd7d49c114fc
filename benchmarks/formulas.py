"""Formulas as papers have them: each one's time with eqsat, and compiled by Inductor, over its time as written.

    python benchmarks/formulas.py [--no-inductor] [FORMULA ...]

Inductor needs a C++ compiler. A time is CPU time on one thread. The forms take turns, and a ratio is the median over
the turns. These formulas are wasteful as written, and were chosen for that.
"""

import argparse
import statistics
import time

import torch
from torch import einsum, eye, randint, randn
from torch.nn import functional as F

import eqsat

TURNS, TIE = 9, 0.03
N = 512
SQUARE, HEADS = (N, N), (1, 4, 1024, 32)


def normal(*shapes):
    return lambda: tuple(map(randn, shapes))


def kernel_attention(q, k, v):
    scores = (F.elu(q) + 1) @ (F.elu(k) + 1).mT
    return scores / scores.sum(-1, keepdim=True) @ v


# Each formula's inputs, and the formula.
FORMULAS = {
    "matrices-and-vector": (normal(SQUARE, SQUARE, N), lambda a, b, v: a @ b @ v),
    "chain-in-bfloat16": (
        lambda: tuple(x.bfloat16() for x in normal(SQUARE, SQUARE, (N, 8))()),
        lambda a, b, v: a @ b @ v,
    ),
    "linear-attention": (
        normal(HEADS, HEADS, HEADS),
        lambda q, k, v: einsum("bhij,bhjd->bhid", einsum("bhid,bhjd->bhij", q, k), v),
    ),
    "kernel-attention": (normal(HEADS, HEADS, HEADS), kernel_attention),
    "graph-convolution": (normal(N, SQUARE, (N, 32)), lambda d, a, x: torch.diag(d) @ a @ torch.diag(d) @ x),
    "trace": (normal(SQUARE, SQUARE), lambda a, b: torch.trace(a @ b)),
    "variances": (normal((2048, 64), (64, 64)), lambda k, s: (k @ s @ k.T).diagonal() + 1),
    "column-sums": (normal(SQUARE, SQUARE), lambda a, b: (a @ b).sum(0)),
    "broadcast-and-sum": (normal((256, 128), (128, 256)), lambda a, b: (a[:, :, None] * b[None]).sum(1)),
    "cosine-similarities": (
        normal((256, 128), (256, 128)),
        lambda x, y: F.cosine_similarity(x[:, None], y[None], dim=-1),
    ),
    "one-hot": (lambda: (randint(4096, (256,)), randn(4096, 128)), lambda i, w: F.one_hot(i, 4096).float() @ w),
    "kronecker": (normal((40, 40), (40, 40), 1600), lambda a, b, v: torch.kron(a, b) @ v),
    "reflection": (normal((N, 1), SQUARE), lambda u, x: (eye(N) - 2 * u @ u.T) @ x),
    "inverse": (lambda: (randn(N, N) / N**0.5 + 3 * eye(N), randn(N, 4)), lambda a, b: torch.inverse(a) @ b),
    "gradient-norms": (normal((64, 256), (64, 256)), lambda g, x: einsum("bi,bj->bij", g, x).square().sum((1, 2))),
    "running-sum": (normal((1024, 64)), lambda x: torch.ones(1024, 1024).tril() @ x),
    "messages": (
        lambda: (randn(2048, 256), randn(256, 16), randint(2048, (16384,)), randint(2048, (16384,))),
        lambda x, w, i, j: torch.zeros(2048, 256).index_add(0, j, x[i]) @ w,
    ),
    "mean-of-transposed-convolution": (
        normal((4, 32, 32, 32), (32, 64, 3, 3)),
        lambda x, w: F.conv_transpose2d(x, w).mean((2, 3)),
    ),
    "pooled-convolution": (normal((4, 64, 66, 66), (64, 64, 3, 3)), lambda x, w: F.avg_pool2d(F.conv2d(x, w), 2)),
    "best-score": (normal((8, 8400, 80)), lambda x: x.sigmoid().amax(-1)),
}


class Formula(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def measured(draw, function, with_inductor):
    """Milliseconds as written, and each other form's ratio, once it has given the same on fresh inputs."""
    torch.manual_seed(0)
    torch.compiler.reset()
    example, fresh, written = draw(), draw(), Formula(function).eval()
    forms = [written, eqsat.optimize(written, example_inputs=example, verify=False).model]
    forms += [torch.compile(written, fullgraph=True, dynamic=False)] if with_inductor else []
    wanted = written(*fresh)
    tolerance = (3e-2 if wanted.dtype == torch.bfloat16 else 1e-4) * float(wanted.abs().max())
    for form in forms:
        torch.testing.assert_close(form(*fresh), wanted, rtol=0, atol=tolerance)
    times = [[] for _ in forms]
    for _ in range(TURNS):
        for form, own in zip(forms, times):
            form(*example)  # so that no form is timed in the cache that another left
            started = time.thread_time()
            form(*example)
            own.append(time.thread_time() - started)
    ratios = [statistics.median(b / a for a, b in zip(times[0], own)) for own in times[1:]]
    return 1000 * statistics.median(times[0]), ratios


def judged(ratio):
    return f"{ratio:.3f}" + (" (a loss)" if ratio > 1 + TIE else " (a tie)" if ratio > 1 - TIE else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="FORMULA", help=", ".join(FORMULAS))
    parser.add_argument("--no-inductor", dest="inductor", action="store_false", help="where there is no C++ compiler")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in FORMULAS]:
        parser.error(f"there is no formula '{unknown[0]}'")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    columns = ["Formula", "As written, ms", "eqsat", *["Inductor"] * options.inductor]
    print(f"PyTorch {torch.__version__}\n\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    rows = []
    for name in options.names or FORMULAS:
        milliseconds, ratios = measured(*FORMULAS[name], options.inductor)
        rows.append(ratios)
        print(f"| {name} | {milliseconds:.1f} |", *(f"{judged(ratio)} |" for ratio in ratios), flush=True)
    print("| geometric mean | |", *(f"{statistics.geometric_mean(column):.3f} |" for column in zip(*rows)))


if __name__ == "__main__":
    main()
