"""`torch.compile` with eqsat as its back end."""

import copy
import logging
from importlib.metadata import entry_points

import pytest
import torch
from modules import Net, assert_close, assert_same, normal
from torch import nn
from torch._dynamo.backends.common import aot_autograd

from eqsat.api.torch_backend import backend


@pytest.fixture(autouse=True)
def messages(caplog):
    torch.compiler.reset()
    caplog.set_level(logging.INFO, "eqsat")
    return lambda level: [r.getMessage() for r in caplog.records if r.name == "eqsat" and r.levelname == level]


def two_products():
    return Net(lambda net, x: (x @ net.a + x @ net.b).view(x.shape[0], 2, -1), a=normal(64, 64), b=normal(64, 64).T)


def products_in(function, x):
    """By a profile, since a dispatch mode would make Dynamo stand aside."""
    with torch.profiler.profile() as profile:
        function(x)
    return sum(event.name in ("aten::mm", "aten::addmm") for event in profile.events())


def test_it_is_registered_by_entry_point():
    assert entry_points(group="torch_dynamo_backends")["eqsat"].load() is backend


def test_parameters_are_inputs_and_sizes_may_change(messages):
    net = two_products()
    compiled = torch.compile(net, backend="eqsat", dynamic=True)
    for rows in (200, 33):
        assert_same(net, compiled, normal(rows, 64))
        net.a.data.mul_(2)
    assert len(messages("INFO")) == 1 and not messages("WARNING")
    with torch.no_grad():
        assert products_in(compiled, normal(50, 64)) == 1


def test_gradients(messages):
    net, x = two_products(), normal(200, 64)
    twin = copy.deepcopy(net)
    for module in (net, torch.compile(twin, backend="eqsat")):
        module(x).square().mean().backward()
    assert_close([p.grad for p in twin.parameters()], [p.grad for p in net.parameters()])
    assert not messages("WARNING")


def test_frozen_parameters_are_folded_until_they_change(messages):
    net, x = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Linear(16, 16)).eval(), normal(3, 16)
    compiled = torch.compile(net, backend="eqsat", options={"freeze": True}, dynamic=True)
    with torch.no_grad():
        assert_same(net, compiled, x)
        assert products_in(compiled, x) == 1
        net[1].running_mean.add_(1)
        assert_same(net, compiled, x)
    assert not messages("WARNING")


def test_what_cannot_be_read_runs_as_it_is(messages):
    net = Net(lambda _, x: x.add_(1) * 1)
    assert_same(net, torch.compile(net, backend="eqsat"), normal(3))
    assert messages("WARNING") == [
        "the graph is left as it is: it changes an input or a buffer, which may share memory with another"
    ]


def test_the_result_can_be_handed_on():
    seen = []

    def following(module, inputs):
        seen.extend(str(node.target) for node in module.graph.nodes if node.op == "call_function")
        return module.forward

    net = Net(lambda _, x: (x * 1).sin() + 0)
    assert_same(net, torch.compile(net, backend="eqsat", options={"then": following}), normal(3))
    assert seen == ["aten.sin.default"]


def take_a_fused_step(net, x):
    with torch.enable_grad():
        net(x).sum().backward()
    torch.optim.Adam(net.parameters(), lr=0.1, fused=True).step()


def update_the_statistics(net, x):
    net.train()(x * 5 + 3)
    net.eval()


def write_through_data(net, _):
    net[0].weight.data[0] += 1


@pytest.mark.parametrize("change", [take_a_fused_step, update_the_statistics, write_through_data])
def test_a_frozen_graph_notices_what_the_version_counter_misses(change):
    net, x = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Linear(16, 4)).eval(), normal(8, 4)
    compiled = torch.compile(net, backend="eqsat", options={"freeze": True, "verify": False})
    with torch.no_grad():
        compiled(x)
        net[0].weight.data_ptr()  # which could be for a write, and is not
        assert products_in(compiled, x) == 1
        change(net, x)
        assert_same(net, compiled, x)


def test_a_parameter_that_gets_a_gradient_is_not_frozen():
    net, x = two_products(), normal(200, 64)
    compiled = torch.compile(net, backend="eqsat", options={"freeze": True, "verify": False})
    assert_close(*(torch.autograd.grad(module(x).sum(), net.a) for module in (compiled, net)))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.vmap(torch.sin)(x), "vmap"),
        (lambda x: torch.func.jvp(torch.sin, (x,), (x * 2,)), "jvp"),
        (lambda x: torch.func.grad(lambda y: y.sin().sum())(x), "grad"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_function_transform_runs_as_it_is(function, cause, messages):
    assert_close(torch.compile(function, backend="eqsat")(normal(2, 3)), function(normal(2, 3)))
    assert messages("WARNING") == [f"the graph is left as it is: the function transform {cause} cannot be read"]


def test_a_change_of_the_gradient_mode_stays():
    with torch.enable_grad():
        torch.compile(lambda x: (torch.set_grad_enabled(False), x * 2 + 0)[1], backend="eqsat")(normal(3))
        assert not torch.is_grad_enabled()


@pytest.mark.parametrize("trains", [False, True])
def test_under_autocast(trains, messages):
    net = Net(lambda net, x: net.norm(net.layer(x))[:1].float() * 1, layer=nn.Linear(64, 64), norm=nn.LayerNorm(64))
    with torch.autocast("cpu"), torch.set_grad_enabled(trains):
        got, wanted = (module(normal(50, 64)) for module in (torch.compile(net, backend="eqsat"), net))
    assert_close(got, wanted, 2e-2)
    assert len(messages("INFO")) == 1 and not messages("WARNING")
    if trains:
        assert_close(*(torch.autograd.grad(y[0, 0], net.layer.weight) for y in (got, wanted)), 2e-2)


def test_as_the_compiler_of_aot_autograd(messages):
    net, x = two_products(), normal(200, 64)
    compiled = torch.compile(net, backend=aot_autograd(fw_compiler=backend))
    assert_close(*(torch.autograd.grad(module(x).square().sum(), [net.a, net.b]) for module in (compiled, net)))
    assert len(messages("INFO")) == 2 and not messages("WARNING")
