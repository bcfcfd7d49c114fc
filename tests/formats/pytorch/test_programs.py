"""Modules and exported programs, in and out."""

import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from modules import Net, assert_close, assert_same, dynamic, normal, operators, optimized
from torch import nn
from torch.export import Dim, export
from torch.utils.checkpoint import checkpoint

import eqsat
from eqsat.show import listing


def conv_net():
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten(), nn.Linear(128, 40)
    )
    net(normal(4, 3, 6, 6))  # gives it statistics
    return net.eval()


def default_mask(_, x):
    mask = torch.ones(x.shape[0], x.shape[3])[:, None, None]
    return x + (1.0 - 1.0 * mask) * -10000.0


def test_the_founding_example_comes_out_as_a_copy_of_x():
    result = optimized(Net(default_mask), normal(2, 1, 1, 128), dynamic_shapes=dynamic([0, 3]))
    assert result.report.verified
    assert operators(result.model) == ["clone"]
    x = normal(3, 1, 1, 7)
    assert torch.equal(result.model(x), x) and result.model(x).data_ptr() != x.data_ptr()


def test_importing_eqsat_does_not_import_torch():
    code = "import sys, eqsat; eqsat.optimize; eqsat.compare; eqsat.equivalent; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_untouched_parameters_keep_their_names_and_the_original_is_unchanged():
    net, x = conv_net(), normal(2, 3, 6, 6)
    before = copy.deepcopy(net.state_dict())
    result = optimized(net, x)
    assert result.report.verified
    assert operators(result.model) == ["conv2d", "relu_", "reshape", "linear"]
    assert_same(net, result.model.eval(), x)
    assert torch.equal(result.model.state_dict()["5.weight"], net[5].weight)
    assert "1.weight" not in result.model.state_dict()
    result.model.double()
    assert_close(dict(net.state_dict()), dict(before), 0)
    with pytest.raises(eqsat.EqsatError, match="optimized in evaluation mode"):
        result.model.train()


def test_equal_parameters_keep_their_own_names():
    net = nn.Sequential(nn.LayerNorm(4), nn.Tanh(), nn.LayerNorm(4)).eval()
    for layer in net[::2]:
        nn.init.constant_(layer.weight, 2), nn.init.constant_(layer.bias, 3)
    assert optimized(net, normal(2, 4)).model.state_dict().keys() == net.state_dict().keys()


def test_a_program_can_be_saved_loaded_decomposed_and_optimized_again(tmp_path):
    net = conv_net()
    result = eqsat.optimize(export(net, (normal(2, 3, 6, 6),), dynamic_shapes=({0: Dim("batch", max=9)},)))
    result.save(tmp_path / "fast.pt2")
    loaded = torch.export.load(tmp_path / "fast.pt2")
    for program in (result.model, loaded, eqsat.optimize(loaded.run_decompositions()).model):
        assert_same(net, program.module(), normal(1, 3, 6, 6))
        with pytest.raises(AssertionError, match="<= 9"):
            program.module()(normal(10, 3, 6, 6))
    assert "batch" in listing(result.graph)


def test_keywords_and_nests_keep_their_structure():
    def function(_, pair, *, scale, extra):
        return {"sum": (pair[0] + 0) + pair[1]["b"] * scale, "rest": [extra.t().t() * 1, None, 3, pair[0].shape[0]]}

    net, args, kwargs = Net(function), ([normal(2, 3), {"b": normal(3)}],), {"scale": 2, "extra": normal(2, 2)}
    result = eqsat.optimize(net, example_inputs=args, example_kwargs=kwargs)
    assert result.report.verified
    assert operators(result.model) == ["mul", "add", "clone"]
    assert_same(net, result.model, *args, **kwargs)


def test_sizes_that_derive_from_others():
    half = Dim("half", min=2, max=50)
    net = Net(lambda _, x: x.view(-1, 2).t().t().sum(1) + torch.arange(x.shape[0] // 2) * 1)
    result = optimized(net, normal(8), dynamic_shapes=dynamic({0: 2 * half}))
    assert result.report.verified
    assert_same(net, result.model, normal(14))


@pytest.mark.parametrize(
    ("length", "limits", "typical", "inner"),
    [
        (4, {}, None, (32, 32)),
        (4, {}, {"n": 4}, (4, 4)),
        (4, {"max": 8}, None, (4, 4)),
        (400, {"min": 200}, None, (32, 32)),
    ],
)
def test_the_range_of_a_size_decides_the_order_of_products(length, limits, typical, inner):
    net = Net(lambda _, q, k, v: (q @ k.T) @ v if length > 4 else q @ (k.T @ v))
    n = Dim("n", **limits)
    given = [normal(length, 32, seed=seed) for seed in range(3)]
    program = export(net, tuple(given), dynamic_shapes=dynamic({0: n}, {0: n}, {0: n}))
    program = eqsat.optimize(program, typical_sizes=typical, verify=False).model
    first = next(node for node in program.graph.nodes if node.name.startswith(("matmul", "linear")))
    assert tuple(size if isinstance(size, int) else size.node.hint for size in first.meta["val"].shape) == inner


def test_an_automatic_size_may_be_zero():
    net = Net(lambda _, x: x.softmax(0).sum(0))
    program = export(net, (normal(5, 6),), dynamic_shapes=dynamic([0]))
    assert_same(net, eqsat.optimize(program).model.module(), normal(0, 6))


def test_a_size_that_is_given_a_least_value_is_held_to_it():
    program = export(
        Net(lambda _, x: x.softmax(0).sum(0)), (normal(5, 6),), dynamic_shapes=dynamic({0: Dim("n", min=1)})
    )
    with pytest.raises(AssertionError, match=">= 1"):
        eqsat.optimize(program).model.module()(normal(0, 6))


def test_a_tensor_that_the_example_has_twice_is_two_inputs():
    net, x = Net(lambda _, x, y: x.sin() - y.sin()), normal(3)
    assert_same(net, optimized(net, x, x).model, x, normal(3, seed=1))


def test_a_number_may_come_first_beside_an_in_place_operator():
    net = Net(lambda _, x: torch.mul(0.5, (x + 1).relu_()))
    assert_same(net, optimized(net, normal(3)).model, normal(3))


def test_an_embedding_with_max_norm_changes_its_own_table():
    net, ids = nn.Embedding(4, 3, max_norm=0.5).eval(), torch.tensor([0, 1])
    before, fast = net.weight.clone(), optimized(net, ids).model
    got = fast(ids)
    assert torch.equal(net.weight, before)
    assert_close(got, net(ids))


def test_an_input_that_is_changed_must_not_be_given_twice():
    net, x = Net(lambda _, x, y: x.add_(1) * y), normal(3)
    for fast in (optimized(net, x, x).model, eqsat.optimize(export(net, (x, x.clone()))).model.module()):
        with pytest.raises(AssertionError, match="_is_alias_of"):
            fast(x, x[:])


@pytest.mark.parametrize("is_program", [False, True])
def test_a_result_owns_its_weights(is_program):
    net, x = conv_net(), normal(2, 3, 6, 6)
    before = copy.deepcopy(net)
    result = eqsat.optimize(export(net, (x,))) if is_program else optimized(net, x)
    for tensor in net.parameters():
        tensor.data.mul_(2)
    after, fast = copy.deepcopy(net), result.model.module() if is_program else result.model
    assert_same(before, fast, x)
    for tensor in fast.state_dict().values():
        tensor.zero_()
    assert_same(after, net, x)


def test_weights_are_copied_only_once_they_are_written_to():
    net = nn.Linear(100, 100)
    fast = optimized(net, normal(2, 100), verify=False).model
    assert fast.weight.const_data_ptr() == net.weight.const_data_ptr()


def test_a_weight_that_numpy_can_write_to_is_copied():
    net, x = nn.Linear(100, 100), normal(2, 100)
    array, before = net.weight.detach().numpy(), copy.deepcopy(net)
    result = optimized(net, x)
    array[:] = 0
    assert not net.weight.any()
    assert_same(before, result.model, x)


def test_the_check_runs_the_module_itself_and_leaves_it_as_it_was():
    def function(net, x):
        net.calls.append(1)
        return x * len(net.calls)

    net = Net(function, calls=[])
    with pytest.raises(eqsat.VerificationError, match="the output 'mul' differs"):
        optimized(net, normal(3))
    assert net.calls == []
    with pytest.raises(eqsat.VerificationError, match="differs"):
        optimized(Net(lambda _, x: x + torch.compiler.is_exporting()), normal(3))


def test_what_is_not_modelled_passes_through():
    def function(net, x):
        kept = x[x.sum(1) > 0] * 1
        largest, places = (x + 0).topk(2)
        turned = torch.view_as_complex(x.t().contiguous().view(4, -1, 2) * 1).abs()
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 1,))
        return kept.sum(0) + torch.zeros(kept.shape[0]).sum(), largest, places, turned, chosen, net.rnn(x)[0]

    net = Net(function, rnn=nn.GRU(4, 3))
    result = optimized(net, normal(6, 4))
    assert result.report.verified
    assert operators(result.model).count("mul") == 1  # on the rows whose number depends on the data
    assert_same(net, result.model, normal(6, 4, seed=1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_element_types(dtype):
    net = Net(lambda net, x: net.layer(x * 1e5 * 1e-6).relu(), layer=nn.Linear(4, 4)).to(dtype)
    x = (normal(2, 4) / 100).to(dtype)
    torch.testing.assert_close(optimized(net, x, verify=False).model(x), net(x))


def test_outputs_share_memory_and_are_laid_out_as_before():
    def function(net, x):
        y = x * 1
        return x[1:].t(), y, y[0], x.exp(), x.exp(), net.w + 0, x.t().sin().contiguous()

    net, x = Net(function, w=normal(3)), normal(3, 3)
    runs = [(x, net.w, *module(x)) for module in (net, optimized(net, x).model)]
    storages = [[tensor.untyped_storage().data_ptr() for tensor in run] for run in runs]
    assert [[own.index(storage) for storage in own] for own in storages] == [[0, 1, 0, 3, 3, 5, 6, 7, 8]] * 2
    assert [tensor.stride() for tensor in runs[0]] == [tensor.stride() for tensor in runs[1]]


def test_a_folded_output_is_not_the_stored_constant_itself():
    net = Net(lambda net: net.w * 2 + 1, w=normal(3))
    fast = optimized(net).model
    fast().add_(1)
    assert_same(net, fast)


def test_a_folded_kernel_stays_channels_last():
    net, x = conv_net()[:2].to(memory_format=torch.channels_last), normal(2, 3, 6, 6)
    fast = optimized(net, x).model
    assert operators(fast) == ["conv2d"] and fast(x).stride() == net(x).stride()


def test_a_result_can_be_exported_to_onnx_which_is_taken_too():
    pytest.importorskip("onnxscript")
    net, x = conv_net(), normal(2, 3, 6, 6)
    converted = torch.onnx.export(eqsat.optimize(export(net, (x,))).model, verbose=False)
    assert_close(converted(x)[0], net(x).detach())
    assert eqsat.optimize(converted).graph.format.name == "ONNX"


def test_a_view_survives_the_loss_of_the_copy_before_it():
    net = Net(lambda _, x: x.transpose(0, 1).contiguous().view(-1).sin().view(2, -1).as_strided((2, 2), (1, 2)) + 1)
    assert_same(net, optimized(net, normal(2, 3)).model, normal(2, 3, seed=1))


def test_inputs_and_buffers_are_changed_as_before():
    def function(net, x, row, place):
        old = net.count.clone()
        net.count += 1
        net.cache.index_copy_(0, place, row[None] * 1)
        x[1:].mul_(2)
        return net.cache.sum(0) + x * 1, old

    net = Net(function, count=nn.Buffer(torch.zeros(())), cache=nn.Buffer(torch.zeros(4, 3)))
    result = optimized(net, normal(2, 3), normal(3), torch.tensor([1]))
    assert result.report.verified and net.count == 0
    assert "index_copy_" in operators(result.model)
    for step in range(3):
        assert_same(net, result.model, normal(2, 3), normal(3, seed=step), torch.tensor([step]))
    assert net.count == result.model.count == 3


def test_draws_keep_their_number_and_order():
    def function(_, x):
        first, _unused, second = torch.rand_like(x), torch.randn(5), torch.rand_like(x)
        return second - first, F.dropout(x.t().contiguous(), 0.5, True)

    result = optimized(net := Net(function), normal(3, 4))
    assert result.report.verified
    assert_same(net, result.model, normal(3, 4))


def test_an_assertion_stays():
    net = Net(lambda _, x: (torch._assert_async(x.sum() > 0, "not positive"), x + 0)[1])
    with pytest.raises(RuntimeError, match="not positive"):
        optimized(net, torch.ones(2), verify=False).model(-torch.ones(2))


class Straight(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, gradient: gradient)


def hooked(kind):
    net = nn.Sequential(nn.Linear(4, 4))
    getattr(net[0], kind)(lambda *_: None)
    return net


def reversing(net, x):
    hidden = x * net.w
    hidden.register_hook(torch.neg)
    return hidden.tanh()


def checkpointed(use_reentrant):
    return lambda net, x: checkpoint(torch.sin, x * net.w, use_reentrant=use_reentrant)


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (lambda: nn.Sequential(nn.Dropout()), {}, "aten.dropout in '0' is in training mode"),
        (lambda: nn.Sequential(nn.BatchNorm1d(4)), {}, "aten.batch_norm in '0' is in training mode"),
        (lambda: Net(lambda _, x: x.add_(1)[0]), {}, "is a view of 'args_0', which is changed in place"),
        (lambda: Net(lambda _, x: (x * 2)[1:].as_strided((2,), (1,), 0)), {}, "aten.as_strided reads the storage"),
        (lambda: Net(lambda _, x: x if x.sum() > 0 else -x), {}, "torch.export cannot capture Net"),
        (lambda: Net(lambda net, x: Straight.apply(x * net.w), w=normal(4)), {"trainable": True}, "of Straight"),
        (lambda: Net(lambda _, x: x.detach().sin().relu_()), {"trainable": True}, "aten.detach cannot be kept"),
        (lambda: Net(lambda _, x: torch.vmap(torch.sin)(x)), {}, "transform vmap cannot"),
        (lambda: Net(lambda _, x: torch.func.jvp(torch.sin, (x,), (x,))), {}, "transform jvp cannot"),
        (lambda: Net(lambda _, x: (torch.set_grad_enabled(False), x * 2)[1]), {}, "changes the gradient mode"),
        (lambda: Net(lambda _, x: (torch.set_grad_enabled(True), x * 2)[1]), {}, "changes the gradient mode"),
        (lambda: hooked("register_forward_hook"), {}, "'0' has a forward hook"),
        (lambda: hooked("register_forward_pre_hook"), {}, "'0' has a forward hook"),
        (lambda: hooked("register_full_backward_hook"), {"trainable": True}, "'0' has a backward hook"),
        (lambda: Net(reversing, w=normal(4)), {"trainable": True}, "Tensor.register_hook"),
        (lambda: Net(checkpointed(True), w=normal(4)), {"trainable": True}, "checkpointing"),
        (lambda: Net(checkpointed(False), w=normal(4)), {"trainable": True}, "checkpointing"),
        (lambda: Net(lambda _, x: Straight.apply(x)), {"trainable": True}, "of Straight"),
        (lambda: nn.Linear(4, 4, device="meta"), {"example_inputs": torch.ones(4, device="meta")}, "has no values"),
        (lambda: nn.Linear(4, 4), {"example_inputs": None}, "needs example_inputs"),
        (lambda: nn.Linear(4, 4), {"dynamic_shapes": ({0: Dim("n")},), "dims": {"n": 3}}, "when it is exported"),
    ],
)
def test_refusals_name_their_cause(make, options, cause):
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.optimize(make(), **{"example_inputs": (normal(3, 4),), **options})


@pytest.mark.filterwarnings("ignore:.*weight_norm.*", "ignore:The tensor attribute")
def test_pytorchs_own_hooks_and_a_block_without_gradients_are_read():
    def function(net, x):
        with torch.set_grad_enabled(False), torch.no_grad():
            return net.layer(x)

    net = Net(function, layer=nn.utils.weight_norm(nn.Linear(4, 4)))
    assert_same(net, optimized(net, normal(3, 4)).model, normal(3, 4))


def test_a_trainable_result_has_the_same_parameters_and_gradients():
    def function(net, x, ids):
        with torch.no_grad():
            target = x @ net.a
        y = (x @ net.a + x @ net.b) * 1 + net.table(ids)
        return net.second(net.first(y + (y.sin() - y).detach())) - target

    parts = {"first": nn.Linear(64, 64), "second": nn.Linear(64, 64), "table": nn.Embedding(3, 64, padding_idx=0)}
    net = Net(function, a=normal(64, 64), b=normal(64, 64, seed=1), unused=normal(2), **parts)
    args = normal(300, 64), torch.arange(300) % 3
    result = optimized(net, *args, trainable=True, verify=False)
    assert result.report.cost_after < result.report.cost_before
    fast = copy.deepcopy(result.model)
    assert dict(result.model.named_parameters()) == dict(net.named_parameters())
    for module in (net, fast):
        module(*args).square().mean().backward()
    assert_close(*({name: p.grad for name, p in sorted(module.named_parameters())} for module in (fast, net)))


def test_a_trainable_result_goes_on_training():
    net = conv_net().train()
    fast = copy.deepcopy(optimized(net, normal(4, 3, 6, 6), trainable=True).model)
    for module in (net, fast):
        torch.manual_seed(0)
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for step in range(2):
            optimizer.zero_grad()
            module(normal(4, 3, 6, 6, seed=step)).square().mean().backward()
            optimizer.step()
    assert_close(*(dict(sorted(module.state_dict().items())) for module in (fast, net)))


def test_explanations_pictures_and_other_outputs():
    program = export(Net(lambda _, x: (x * 1).sin().cos()), (normal(3),))
    result = eqsat.optimize(program)
    assert "mul-" in str(result.explain())
    assert "aten.sin" in result.draw().dot
    assert_close(eqsat.optimize(program, outputs=["sin"]).model.module()(normal(3)), normal(3).sin())
    assert eqsat.optimize(program, to="onnx").report.operators_after == {"Sin": 1, "Cos": 1}


def test_the_report_says_what_it_could_not_look_into_and_that_nothing_was_gained():
    report = optimized(Net(lambda _, x: (torch.fft.fft(x) * 2).abs().sin()), normal(64, 64)).report
    assert report.opaque.keys() == {"aten.fft_fft on complex64", "aten.mul on complex64", "aten.abs on complex64"}
    assert 0.5 < sum(report.opaque.values()) < 1
    assert "nothing gained" in str(report) and "no rule looks into: aten." in str(report)
