"""Formulas as papers have them: what is left of each, and what ATen's operators for them mean."""

import numpy as np
import pytest
import torch
from modules import Net, assert_close, assert_same, normal, optimized
from torch import arange, einsum, eye, ones
from torch.nn import functional as F

from eqsat.formats.torch.read import from_torch
from eqsat.ops.analysis import analyse
from eqsat.ops.interpreter import run

N = 256
A, B, V, THIN = normal(N, N), normal(N, N, seed=1), normal(N), normal(N, 4)
REGULAR, INDICES = A / 16 + 3 * eye(N), torch.arange(2048) * 7 % N
HEADS = [normal(2, 512, 8, seed=seed) for seed in range(3)]
LAYOUTS = {"reshape", "view", "unsqueeze", "transpose", "permute", "mT", "numpy_T", "t", "expand", "full", "zeros"}
SAME = {"linear": "matmul", "addmm": "matmul", "index_select": "index"}


def kernel_attention(q, k, v):
    scores = q.relu() @ k.relu().mT + 0
    return scores / (scores.sum(-1, keepdim=True) + 1) @ v


# A function, its inputs, the share of the cost that may be left, and the operators that compute, where they matter.
FORMULAS = {
    "a vector last": (lambda a, b, v: a @ b @ v, (A, B, V), 0.2, "matmul matmul"),
    "two einsums": (
        lambda q, k, v: einsum("hij,hjd->hid", einsum("hid,hjd->hij", q, k), v),
        HEADS,
        0.2,
        "matmul matmul",
    ),
    "kernel attention": (kernel_attention, HEADS, 0.3, None),
    "a diagonal matrix": (lambda d, a, x: torch.diag(d) @ a @ x, (V, A, THIN), 0.1, "matmul mul"),
    "degrees that may be zero": (lambda d, a: torch.diag(d.abs() ** -0.5) @ a, (V, A), 0.2, None),
    "a trace": (lambda a, b: torch.trace(a @ b), (A, B), 0.2, "mul sum"),
    "a broadcast": (lambda a, b: (a[:, :, None] * b).sum(1), (A[:64], B), 0.2, "matmul"),
    "one-hot rows": (lambda i, w: F.one_hot(i, N).float() @ w, (INDICES, A), 0.2, "index"),
    "one-hot columns": (lambda i, x: F.one_hot(i, N).float().T @ x, (INDICES, normal(2048, 8)), 0.2, "index_add"),
    "rows of an identity": (lambda i, w: eye(N)[i] @ w, (INDICES[:100], A), 0.2, "index"),
    "one-hot labels": (lambda i, z: (F.one_hot(i, N) * z).sum(1), (INDICES[:N], A), 0.3, "clamp gather"),
    "a Kronecker product": (lambda a, b, v: torch.kron(a, b) @ v, (A[:16, :16], B[:16, :16], V), 0.5, "matmul matmul"),
    "a reflection": (lambda u, x: (eye(N) - 2 * u @ u.T) @ x, (THIN, A), 0.2, "matmul matmul"),
    "an inverse": (lambda a, b: torch.inverse(a) @ b, (REGULAR, THIN), 0.4, "linalg_solve"),
    "an inverse on the right": (lambda a, v: v @ torch.linalg.inv(a), (REGULAR, V), 0.4, "linalg_solve"),
    "norms of outer products": (lambda g, x: einsum("bi,bj->bij", g, x).norm(dim=(1, 2)), (A[:8], B[:8]), 0.2, None),
    "a triangle": (lambda x: ones(N, N).tril() @ x, (A,), 0.3, "cumsum"),
    "a comparison of ranges": (lambda x: x @ (arange(N)[:, None] <= arange(N)).float(), (A,), 0.3, "cumsum"),
    "a strict one": (lambda x: (arange(1024)[:, None] > arange(1024)).float() @ x, (normal(1024, 8),), 0.1, None),
    "a strict upper triangle": (lambda x: ones(N, N).triu(1) @ x, (A,), 0.5, "constant_pad_nd cumsum flip flip slice"),
    "messages": (
        lambda x, w, i: torch.zeros(N, N).index_add(0, i.flip(0), x[i]) @ w,
        (A, THIN, INDICES),
        0.2,
        "flip index index_add matmul",
    ),
    "cosines": (lambda x, y: F.cosine_similarity(x[:, None], y[None], dim=-1), (A[:64], B[:64]), 0.4, None),
    "a best score": (lambda x: x.sigmoid().max(-1).values, (A,), 0.5, "amax sigmoid"),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formula(name):
    function, inputs, share, left = FORMULAS[name]
    module = Net(lambda net, *inputs: function(*inputs))
    result = optimized(module, *inputs, verify=False)
    assert result.report.cost_after < share * result.report.cost_before
    names = (node.op.removeprefix("aten.") for node in result.graph.nodes)
    assert left is None or sorted(SAME.get(name, name) for name in names if name not in LAYOUTS) == left.split()
    assert_same(module, result.model, *inputs)


def test_squared_distances_stay():
    module = Net(lambda net, x, y: (x[:, None] - y).square().sum(-1))
    x, y = 1000 + A[:64] / 100, 1000 + B[:64] / 100
    assert_same(module, optimized(module, x, y, verify=False).model, x, y)


def test_a_row_that_gets_no_message_stays_zero():
    module = Net(lambda net, x, w, i: torch.zeros(8, N).index_add(0, i, x @ w))
    x, w, i = normal(2048, N), A.clone(), INDICES % 7
    result = optimized(module, x, w, i, verify=False).model
    w[0, 0] = torch.nan
    assert not result(x, w, i)[7].any()


def test_gradients_of_a_regrouped_formula():
    module = Net(lambda net, d, a, x: (torch.diag(d) @ a @ torch.diag(d) @ x).sum())
    inputs = [x.clone().requires_grad_() for x in (V, A, THIN)]
    result = optimized(module, *inputs, trainable=True, verify=False)
    assert result.report.cost_after < 0.2 * result.report.cost_before
    assert_close(*(torch.autograd.grad(each(*inputs), inputs) for each in (result.model, module)))


def everything(net, x, m, v, i):
    square = m[:3] + 4 * eye(3)
    return (
        *(torch.outer(v, m[:, 0]), torch.inner(x, m), torch.vdot(v, v), torch.kron(m, x), torch.linalg.vecdot(x, v)),
        *(torch.tensordot(x, m, ([2, 1], [1, 0])), torch.linalg.multi_dot([m, square, v]), einsum("ii->i", square) + 1),
        *(
            torch.addmv(m[:, 0], m, v, beta=2, alpha=3),
            torch.addr(m, m[:, 1], v),
            F.bilinear(x[:, 0], x[:, 1], x[:, :3]),
        ),
        *(x.diagonal(1, 2, 0) + 1, m.diag(-1) + 1, v.diag(), torch.diag_embed(x, 0, 3, 1), m.diagflat(), m.trace()),
        *(x.tril(1), x.triu(-1), F.one_hot(i, 5), x.flip(0, 2), x.index_add(2, i, x, alpha=2)),
        *(m.scatter_add(1, i.expand(4, 3), m), square.inverse(), torch.linalg.solve(square, v)),
        *(torch.linalg.solve(square, m.T), torch.linalg.solve(square, m, left=False)),
        *(
            x.norm(),
            x.norm(1, 1),
            torch.linalg.norm(x, dim=(0, 2)),
            torch.linalg.norm(v, 1),
            torch.linalg.matrix_norm(x),
        ),
        *(F.cosine_similarity(x, m[:1], dim=1), F.cosine_similarity(x, 0 * v, dim=-1), x.max(), x.min(1).values),
    )


def test_meanings_agree_with_pytorch():
    inputs = normal(2, 4, 3), normal(4, 3), normal(3), torch.tensor([2, 0, 2])
    graph = from_torch(Net(everything), inputs)
    analysis = analyse(graph)
    assert not [node.op for node in graph.nodes if node not in analysis.meanings]
    got = run(graph, {name: x.numpy() for name, x in zip(graph.inputs, inputs, strict=True)})
    assert_close([torch.from_numpy(np.array(x)) for x in got], list(everything(None, *inputs)))
