"""Nine public architectures in which an exact identity removes real work, as PyTorch programs and as ONNX files.

They were chosen for having such an identity, so they are no sample of all models. Five are downloaded. The others have
seeded weights. All come from transformers but MeshGraphNets, which is written after its paper.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import transformers
import twins
from torch.utils._pytree import tree_leaves

TEXT = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}
IMAGE = {"pixel_values": {0: "batch"}}
MESH = {"nodes": {0: "points"}, **{name: {0: "links"} for name in ("edges", "senders", "receivers")}}


class Deployed(torch.nn.Module):
    """A network, and the way in which it is called."""

    def __init__(self, net, call, names):
        super().__init__()
        self.net, self.call, self.names = net, call, names

    def forward(self, *inputs):
        return self.call(self.net, **dict(zip(self.names, inputs)))


class Workload(NamedTuple):
    make: Callable  # gives a network, and a function that calls it on the inputs by name
    feed: Callable  # gives the inputs for a batch size and a length
    axes: dict  # the names of each input's dynamic axes
    twin: Callable | None  # of twins.py
    length: int = 128  # at which it is timed
    dynamo: bool = False  # whether PyTorch's newer exporter writes the ONNX file
    has_default_opset: bool = False

    @property
    def feeds(self):
        return self.feed(1, self.length)

    @property
    def sizes(self):
        return {dim: x.shape[axis] for name, x in self.feeds.items() for axis, dim in self.axes[name].items()}

    def module(self, rewritten=False):
        torch.manual_seed(0)
        net, call = self.make()
        return Deployed(net.eval(), (rewritten and self.twin(net)) or call, list(self.feeds)).eval()

    @torch.no_grad()
    def program(self, dtype=torch.float32):
        shapes = tuple(dict.fromkeys(self.axes[name], torch.export.Dim.AUTO) for name in self.feeds)
        inputs = (x.to(dtype) if x.is_floating_point() else x for x in map(torch.from_numpy, self.feeds.values()))
        return torch.export.export(self.module().to(dtype), tuple(inputs), dynamic_shapes=(shapes,))

    def export(self, path, rewritten=False):
        feeds = self.feed(2, 16)
        axes = {name: dict(self.axes[name]) for name in feeds}
        if self.dynamo:
            how = {"dynamic_shapes": (tuple(axes.values()),), "opset_version": 18, "external_data": False}
        else:
            how = {"dynamic_axes": axes, "opset_version": 17}
        if self.has_default_opset:
            del how["opset_version"]
        if not any(axes.values()):
            how.pop("dynamic_shapes", None)
        inputs, module = tuple(map(torch.from_numpy, feeds.values())), self.module(rewritten)
        with torch.no_grad():  # a twin must have the same names
            how["output_names"] = [f"output{i}" for i, _ in enumerate(tree_leaves(module(*inputs)))]
        torch.onnx.export(module, inputs, path, input_names=list(feeds), dynamo=self.dynamo, verbose=False, **how)


def text(batch, length):
    """Every row but the first is padded."""
    mask = np.ones((batch, length), np.int64)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": np.random.default_rng(length).integers(1000, 5000, (batch, length)), "attention_mask": mask}


def pretrained(auto: str, repo: str, **options):
    return getattr(transformers, auto).from_pretrained(repo, dtype=torch.float32, **options)


def seeded(net):
    """Weights for an architecture whose trained ones cannot be had here. None is 0 or 1, as a fresh one would be."""
    with torch.no_grad():
        for module in net.modules():
            if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
                module.weight.normal_(0, 0.8 / math.sqrt(module.weight[0].numel()))
            elif "Norm" in type(module).__name__:
                module.weight.uniform_(0.6, 1.2)
            if isinstance(getattr(module, "bias", None), torch.Tensor):
                module.bias.normal_(0, 0.1)
            if isinstance(module, torch.nn.BatchNorm2d):
                module.running_mean.normal_(0, 0.1)
                module.running_var.uniform_(0.8, 1.4)
    return net


def logits(net, **inputs):
    return net(**inputs).logits


def image(side: int):
    return lambda batch, length: {
        "pixel_values": np.random.default_rng(length).standard_normal((batch, 3, side, side), np.float32)
    }


def step_feed(layers: int, key: tuple[int, int], value: tuple[int, int]):
    """One new token after `length` cached ones. `key` and `value` are (heads, width)."""

    def feed(batch: int, length: int):
        rng = np.random.default_rng(length)
        mask = np.ones((batch, length + 1), np.int64)
        mask[2:, : length // 2] = 0
        cache = {
            f"{kind}{layer}": rng.standard_normal((batch, heads, length, width), np.float32)
            for layer in range(layers)
            for kind, (heads, width) in (("key", key), ("value", value))
        }
        return {"input_ids": rng.integers(100, 1000, (batch, 1)), "attention_mask": mask, **cache}

    return feed


def step_axes(layers: int):
    cache = {f"{kind}{layer}": {0: "batch", 2: "past"} for layer in range(layers) for kind in ("key", "value")}
    return {"input_ids": {0: "batch"}, "attention_mask": {0: "batch", 1: "total"}, **cache}


def step(net, input_ids, attention_mask, **past):
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[f"key{layer}"], past[f"value{layer}"], layer)
    out = net(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
    return out.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def sst2():
    return pretrained(
        "AutoModelForSequenceClassification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    ), logits


def next_token():
    return pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"), lambda net, **x: net(
        **x, use_cache=False
    ).logits[:, -1]


def smollm2(**config):
    return pretrained(
        "AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", attn_implementation="eager", **config
    ), step


def deepseek():
    """Two dense layers with DeepSeek-V2-Lite's attention sizes."""
    heads = {"num_attention_heads": 16, "num_key_value_heads": 16, "q_lora_rank": None}
    config = transformers.DeepseekV3Config(
        vocab_size=4096, hidden_size=2048, intermediate_size=4096, num_hidden_layers=2, **heads
    )
    config._attn_implementation = "eager"
    return seeded(transformers.DeepseekV3ForCausalLM(config)), step


def whisper():
    net = pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny", attn_implementation="eager")
    return (
        net,
        lambda net, input_ids, audio: (
            net(decoder_input_ids=input_ids, encoder_outputs=(audio,), use_cache=False).logits
        ),
    )


def heard(batch: int, length: int):
    rng = np.random.default_rng(length)
    return {
        "input_ids": rng.integers(1000, 5000, (batch, length)),
        "audio": rng.standard_normal((batch, 1500, 384), np.float32),
    }


def segformer():
    return seeded(transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19))), logits


def textnet():
    return seeded(transformers.TextNetForImageClassification(transformers.TextNetConfig())), logits


def resnet_v1():
    """ResNet-50 as first published, and as Caffe and Keras ship it: the stride is in the pointwise convolutions."""
    return pretrained("ResNetForImageClassification", "microsoft/resnet-50", downsample_in_bottleneck=True), logits


def meshgraphnet():
    """Four message-passing blocks of MeshGraphNets (Pfaff et al., 2021), at the paper's width."""

    def mlp(inputs: int):
        nn = torch.nn
        return nn.Sequential(
            nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 128), nn.LayerNorm(128)
        )

    def call(net, nodes, edges, senders, receivers):
        for on_edges, on_nodes in net:
            messages = on_edges(torch.cat([edges, nodes[senders], nodes[receivers]], 1))
            arrived = torch.zeros_like(nodes).scatter_add(0, receivers[:, None].expand_as(messages), messages)
            nodes, edges = nodes + on_nodes(torch.cat([nodes, arrived], 1)), edges + messages
        return nodes

    return seeded(torch.nn.ModuleList(torch.nn.ModuleList([mlp(384), mlp(256)]) for _ in range(4))), call


def mesh(batch: int, length: int):
    rng, edges = np.random.default_rng(length), 6 * length
    features = {
        "nodes": rng.standard_normal((length, 128), np.float32),
        "edges": rng.standard_normal((edges, 128), np.float32),
    }
    return {**features, "senders": rng.integers(0, length, edges), "receivers": rng.integers(0, length, edges)}


def cached(make, layers, key, value, twin, length):
    return Workload(make, step_feed(layers, key, value), step_axes(layers), twin, length)


WORKLOADS = {
    "sst2": Workload(sst2, text, TEXT, twins.first_token_only),
    "gpt2-next-token": Workload(next_token, text, TEXT, twins.last_token_only, dynamo=True),
    "smollm2-step": cached(smollm2, 30, (3, 64), (3, 64), twins.grouped_queries, 2048),
    "deepseek-step": cached(deepseek, 2, (1, 512), (1, 64), twins.absorbed_latents, 512),
    "whisper-decoder": Workload(
        whisper, heard, {**TEXT, "audio": {0: "batch"}}, twins.absorbed_encoder, 4, dynamo=True
    ),
    "segformer-b0": Workload(segformer, image(256), IMAGE, twins.fuse_before_upsampling),
    "textnet": Workload(textnet, image(224), IMAGE, twins.one_branch, dynamo=True),
    "resnet50-v1": Workload(resnet_v1, image(224), IMAGE, twins.strides_upstream),
    "meshgraphnet": Workload(meshgraphnet, mesh, MESH, twins.project_before_gathering, 1024),
}
# Inductor takes minutes over thirty layers.
_FOUR_LAYERS = cached(partial(smollm2, num_hidden_layers=4), 4, (3, 64), (3, 64), twins.grouped_queries, 2048)
SHORTER = {"smollm2-step": ("smollm2-step, 4 layers", _FOUR_LAYERS)}
