"""24 popular architectures as people export them. They were chosen before any result was seen.

Most have seeded weights. Widths are real, but depth and vocabulary are cut.
"""

import itertools
import math
from collections.abc import Callable

import diffusers
import numpy as np
import peft
import torch
import transformers
from torch import nn
from workloads import IMAGE, TEXT, Workload, image, logits, pretrained, step, step_axes, step_feed, text

VOCABULARY = 8192  # a real one alone would pass 150 MB
FIXED = {"pixel_values": {}}
ANY_SIZE = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}


def deployed(make, feed, axes, *, dynamo=True, length=128):
    """One with no dynamic axis has a batch of 1."""
    fed = feed if any(axes.values()) else lambda batch, length: feed(1, length)
    return Workload(make, fed, axes, None, length, dynamo, has_default_opset=True)


def typed_text(batch, length):
    return {**text(batch, length), "token_type_ids": np.zeros((batch, length), np.int64)}


def sixteen_tokens(batch, length):
    return {"input_ids": text(batch, 16)["input_ids"]}


def trained(net, side: int = 0, call: Callable = lambda net, x: net(x)):
    """Seeds every parameter, layer scales included. With `side`, batch norms get an image's statistics."""

    with torch.no_grad():
        for module in net.modules():
            for name, p in module.named_parameters(recurse=False):
                if "Norm" in type(module).__name__ and name == "weight":
                    p.uniform_(0.6, 1.2)
                elif name == "bias":
                    p.normal_(0, 0.1)
                elif isinstance(module, torch.nn.Embedding):
                    p.normal_(0, 0.5)
                elif name == "weight" and p.ndim > 1:
                    p.normal_(0, 0.8 / math.sqrt(p[0].numel()))
                elif p.min() == p.max():
                    p.uniform_(0.2, 0.6)
        norms = [m for m in net.eval().modules() if isinstance(m, torch.nn.BatchNorm2d)]

        def calibrate(norm, inputs) -> None:
            norm.running_mean.copy_(inputs[0].mean((0, 2, 3)))
            norm.running_var.copy_(1.2 * inputs[0].var((0, 2, 3)) + 0.2 * inputs[0].square().mean())

        if side:
            hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
            call(net, torch.randn(2, 3, side, side))
            for hook in hooks:
                hook.remove()
    return net


def configured(model: str, config: str, side: int = 0, **options):

    return trained(getattr(transformers, model)(getattr(transformers, config)(**options)), side)


def plain(net, **inputs):
    return net(*inputs.values())


def output(name: str) -> Callable:
    return lambda net, **inputs: getattr(net(**inputs), name)


def noise(**shapes: Callable[[int], tuple[int, ...]]):
    """Normal inputs, each with its shape after the batch as a function of the length."""

    def feed(batch: int, length: int):
        rng = np.random.default_rng(length)
        return {name: rng.standard_normal((batch, *shape(length)), np.float32) for name, shape in shapes.items()}

    return feed


def batched(*names: str):
    return {name: {0: "batch"} for name in names}


# Image classification


def mobilenet():
    return configured("MobileNetV2ForImageClassification", "MobileNetV2Config", 224, num_labels=1000), logits


def efficientnet():
    b0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "image_size": 224, "hidden_dim": 1280}
    return configured("EfficientNetForImageClassification", "EfficientNetConfig", 224, **b0, num_labels=1000), logits


def vit():
    """ViT-S/16, with all its layers."""
    small = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
    return configured("ViTForImageClassification", "ViTConfig", **small, num_labels=1000), logits


def convnext():
    return configured("ConvNextForImageClassification", "ConvNextConfig", depths=[1, 1, 3, 1], num_labels=1000), logits


def swin():
    """Eager, as torch cannot export its SDPA with a dynamic batch."""
    return configured(
        "SwinForImageClassification", "SwinConfig", depths=[2, 2, 2, 2], num_labels=1000, attn_implementation="eager"
    ), logits


# Detection


def yolov8():
    """YOLOv8n with its box decoding, as Ultralytics exports it."""

    def conv(a: int, b: int, kernel: int = 1, stride: int = 1):
        return nn.Sequential(nn.Conv2d(a, b, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(b), nn.SiLU())

    class C2f(nn.Module):
        def __init__(self, a: int, b: int, n: int = 1, shortcut: bool = False) -> None:
            super().__init__()
            self.first, self.last, self.shortcut = conv(a, b), conv((2 + n) * b // 2, b), shortcut
            self.blocks = nn.ModuleList(
                nn.Sequential(conv(b // 2, b // 2, 3), conv(b // 2, b // 2, 3)) for _ in range(n)
            )

        def forward(self, x):
            y = self.first(x)
            parts = list(y.split(self.first[0].out_channels // 2, 1))
            for block in self.blocks:
                parts.append(parts[-1] + block(parts[-1]) if self.shortcut else block(parts[-1]))
            return self.last(torch.cat(parts, 1))

    def head(a: int, b: int):
        return nn.Sequential(conv(a, b, 3), conv(b, b, 3), nn.Conv2d(b, b, 1))

    class Yolo(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.p3 = nn.Sequential(
                conv(3, 16, 3, 2), conv(16, 32, 3, 2), C2f(32, 32, 1, True), conv(32, 64, 3, 2), C2f(64, 64, 2, True)
            )
            self.p4 = nn.Sequential(conv(64, 128, 3, 2), C2f(128, 128, 2, True))
            self.p5 = nn.Sequential(conv(128, 256, 3, 2), C2f(256, 256, 1, True), conv(256, 128))
            self.pool, self.pooled, self.up = nn.MaxPool2d(5, 1, 2), conv(512, 256), nn.Upsample(scale_factor=2)
            self.neck = nn.ModuleList([C2f(384, 128), C2f(192, 64), C2f(192, 128), C2f(384, 256)])
            self.down = nn.ModuleList([conv(64, 64, 3, 2), conv(128, 128, 3, 2)])
            self.boxes, self.classes = (nn.ModuleList(head(a, b) for a in (64, 128, 256)) for b in (64, 80))
            grids = {s: torch.cartesian_prod(*[torch.arange(640 // s) + 0.5] * 2).flip(1).T for s in (8, 16, 32)}
            self.register_buffer("anchors", torch.cat(list(grids.values()), 1)[None])
            self.register_buffer(
                "strides", torch.cat([torch.full((1, g.shape[1]), float(s)) for s, g in grids.items()], 1)
            )
            self.register_buffer("bins", torch.arange(16.0).view(1, 16, 1, 1))

        def forward(self, x):
            p3 = self.p3(x)
            p4 = self.p4(p3)
            pools = [self.p5(p4)]
            pools.extend(self.pool(pools[-1]) for _ in range(3))
            p5 = self.pooled(torch.cat(pools, 1))
            p4 = self.neck[0](torch.cat([self.up(p5), p4], 1))
            p3 = self.neck[1](torch.cat([self.up(p4), p3], 1))
            p4 = self.neck[2](torch.cat([self.down[0](p3), p4], 1))
            p5 = self.neck[3](torch.cat([self.down[1](p4), p5], 1))
            levels = [torch.cat([box(p), cls(p)], 1) for box, cls, p in zip(self.boxes, self.classes, (p3, p4, p5))]
            box, cls = torch.cat([y.view(x.shape[0], 144, -1) for y in levels], 2).split((64, 80), 1)
            box = nn.functional.conv2d(box.view(-1, 4, 16, 8400).transpose(2, 1).softmax(1), self.bins).view(
                -1, 4, 8400
            )
            near, far = box.chunk(2, 1)
            low, high = self.anchors - near, self.anchors + far
            return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * self.strides, cls.sigmoid()], 1)

    return trained(Yolo(), 640), plain


def detections(net, pixel_values):
    out = net(pixel_values=pixel_values)
    return out.logits, out.pred_boxes


def rtdetr():
    """RT-DETR with ResNet-18."""

    widths = [64, 128, 256, 512]
    backbone = transformers.RTDetrResNetConfig(
        depths=[2] * 4, hidden_sizes=widths, layer_type="basic", out_indices=[2, 3, 4]
    )
    sizes = {"encoder_in_channels": widths[1:], "hidden_expansion": 0.5, "decoder_layers": 3, "num_labels": 80}
    net = configured(
        "RTDetrForObjectDetection",
        "RTDetrConfig",
        320,
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        **sizes,
    )
    return net, detections


# Segmentation, depth and super-resolution


def unet():
    """The U-Net of segmentation_models.pytorch on ResNet-18: nearest upsampling, a skip, two convolutions."""

    def conv(a: int, b: int):
        return nn.Sequential(nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU())

    def call(net, pixel_values):
        encoder, blocks, head = net
        skips = [encoder.embedder.embedder(pixel_values)]
        x = encoder.embedder.pooler(skips[0])
        for stage in encoder.encoder.stages:
            skips.append(x := stage(x))
        skips.pop()
        for block in blocks:
            x = nn.functional.interpolate(x, scale_factor=2.0)
            x = block(torch.cat([x, skips.pop()], 1) if skips else x)
        return head(x)

    encoder = transformers.ResNetModel(
        transformers.ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic")
    )
    blocks = nn.ModuleList(
        nn.Sequential(conv(a, b), conv(b, b)) for a, b in ((768, 256), (384, 128), (192, 64), (128, 32), (32, 16))
    )
    return trained(nn.ModuleList([encoder, blocks, nn.Conv2d(16, 2, 3, padding=1)]), 256, call), call


def depth_anything():

    sizes = {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 4, "image_size": 518, "patch_size": 14}
    backbone = transformers.Dinov2Config(**sizes, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    net = configured("DepthAnythingForDepthEstimation", "DepthAnythingConfig", backbone_config=backbone)
    net.head.conv3.bias.data.fill_(1.5)  # or the last Relu may leave nothing
    return net, output("predicted_depth")


def sam_decoder():
    def call(net, **inputs):
        out = net(**inputs)
        return out.pred_masks, out.iou_scores

    return configured("SamModel", "SamConfig", vision_config={"num_hidden_layers": 1}), call


def clicks(batch: int, length: int):
    rng = np.random.default_rng(length)
    return {
        "image_embeddings": rng.standard_normal((batch, 256, 64, 64), np.float32),
        "input_points": rng.uniform(0, 1024, (batch, 1, length, 2)).astype(np.float32),
        "input_labels": rng.integers(0, 2, (batch, 1, length)),
    }


def esrgan():
    """Real-ESRGAN x4, with 2 of its 23 blocks."""

    def conv(a: int, b: int):
        return nn.Conv2d(a, b, 3, padding=1)

    def leaky(x):
        return nn.functional.leaky_relu(x, 0.2)

    def dense(convs, x):
        parts = [x]
        for each in convs[:-1]:
            parts.append(leaky(each(torch.cat(parts, 1))))
        return convs[-1](torch.cat(parts, 1)) * 0.2 + x

    def call(net, pixel_values):
        first, blocks, body, up1, up2, wide, last = net
        x = start = first(pixel_values)
        for a, b, c in blocks:
            x = dense(c, dense(b, dense(a, x))) * 0.2 + x
        x = start + body(x)
        for up in (up1, up2):
            x = leaky(up(nn.functional.interpolate(x, scale_factor=2.0)))
        return last(leaky(wide(x)))

    many = nn.ModuleList
    blocks = many(
        many(many(conv(64 + 32 * i, 64 if i == 4 else 32) for i in range(5)) for _ in range(3)) for _ in range(2)
    )
    return trained(many([conv(3, 64), blocks, *(conv(64, 64) for _ in range(4)), conv(64, 3)])), call


# Encoders of text


def clip_text():
    options = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 2}
    return configured("CLIPTextModelWithProjection", "CLIPTextConfig", **options), output("text_embeds")


def mean_pooled():

    def call(net, **inputs):
        states = net(**inputs).last_hidden_state
        mask = inputs["attention_mask"].unsqueeze(-1).expand(states.size()).float()
        return torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1).clamp(min=1e-9))

    return pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), call


def modernbert():
    special = {"pad_token_id": 0, "bos_token_id": 1, "cls_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
    options = dict(num_hidden_layers=4, vocab_size=VOCABULARY, classifier_pooling="mean", **special)
    return configured("ModernBertForSequenceClassification", "ModernBertConfig", **options), logits


def lora():
    """A RoBERTa-style encoder for questions and answers, with unmerged adapters on its queries and values."""

    net = configured("RobertaForQuestionAnswering", "RobertaConfig", num_hidden_layers=3, vocab_size=VOCABULARY)
    net = trained(peft.get_peft_model(net, peft.LoraConfig(r=16, lora_alpha=32, target_modules=["query", "value"])))
    return net, lambda net, **inputs: tuple(net(**inputs)[:2])


# Language models


def language_model(family: str, config: str = "", **options):
    shared = {"vocab_size": VOCABULARY, "num_hidden_layers": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return configured(f"{family}ForCausalLM", config or f"{family}Config", **shared | options)


def prefill(net, **inputs):
    out = net(**inputs, use_cache=True)
    return out.logits, *(tensor for layer in out.past_key_values.layers for tensor in (layer.keys, layer.values))


def uncached(net, **inputs):
    return net(**inputs, use_cache=False).logits


def qwen3():
    """Qwen3-0.6B."""
    sizes = {
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
    }
    return language_model("Qwen3", **sizes, tie_word_embeddings=True)


def moe():
    """Granite-3.1-1B-A400M's widths in Mixtral's code, with 8 of its 32 experts."""
    sizes = {
        "hidden_size": 1024,
        "intermediate_size": 512,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "num_local_experts": 8,
    }
    return language_model("Mixtral", **sizes, tie_word_embeddings=True, experts_implementation="batched_mm"), uncached


def mamba2():
    """Mamba2-130M."""
    return language_model("Mamba2", hidden_size=768, num_heads=24, n_groups=1, chunk_size=64), uncached


# Audio


def whisper_encoder():
    return pretrained("WhisperModel", "openai/whisper-tiny", encoder_layers=2).encoder, output("last_hidden_state")


def hifigan():
    return configured("SpeechT5HifiGan", "SpeechT5HifiGanConfig"), plain


# Diffusion


def denoised(net, **inputs):
    return net(**inputs).sample


def sd_unet():
    """Stable Diffusion 1.5's first level, twice."""

    blocks = {
        "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
    }
    return trained(
        diffusers.UNet2DConditionModel(
            block_out_channels=(320, 320), layers_per_block=1, cross_attention_dim=768, **blocks
        )
    ), denoised


def vae_decoder():
    """Stable Diffusion's, without one of its two widest levels."""

    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 3, "up_block_types": ("UpDecoderBlock2D",) * 3}
    net = diffusers.AutoencoderKL(block_out_channels=(128, 256, 512), layers_per_block=1, **blocks)
    return trained(net), lambda net, latent: net.decode(latent / 0.18215).sample


def noised(batch: int, length: int):
    feeds = noise(sample=lambda n: (4, 16, 16), encoder_hidden_states=lambda n: (77, 768))(batch, length)
    return {**feeds, "timestep": np.full(batch, 500, np.float32)}


# Recommendation


def dlrm():
    """DLRM for Criteo: 13 dense features, 26 tables, and all their pairwise products."""

    def mlp(*widths: int):
        return nn.Sequential(*(layer for a, b in itertools.pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())))

    def call(net, dense, sparse):
        bottom, tables, top = net
        x = bottom(dense)
        features = torch.stack([x, *(table(sparse[:, i]) for i, table in enumerate(tables))], 1)
        rows, columns = torch.tensor([(i, j) for i in range(27) for j in range(i)]).T
        return top(torch.cat([x, torch.bmm(features, features.transpose(1, 2))[:, rows, columns]], 1)).sigmoid()

    tables = nn.ModuleList(nn.Embedding(5000, 64) for _ in range(26))
    return trained(nn.ModuleList([mlp(13, 512, 256, 64), tables, mlp(415, 512, 512, 256, 1)[:-1]])), call


def candidates(batch: int, length: int):
    rng = np.random.default_rng(length)
    return {
        "dense": rng.standard_normal((batch * length, 13), np.float32),
        "sparse": rng.integers(0, 5000, (batch * length, 26)),
    }


CLICKS = {
    "image_embeddings": {0: "batch"},
    **{name: {0: "batch", 2: "points"} for name in ("input_points", "input_labels")},
}
ZOO = {
    "mobilenet-v2": deployed(mobilenet, image(224), IMAGE),
    "efficientnet-b0-ts": deployed(efficientnet, image(224), IMAGE, dynamo=False),
    "vit-small": deployed(vit, image(224), IMAGE),
    "convnext": deployed(convnext, image(224), IMAGE),
    "swin": deployed(swin, image(224), IMAGE),
    "yolov8n-ts": deployed(yolov8, image(640), FIXED, dynamo=False),
    "rtdetr": deployed(rtdetr, image(320), FIXED),
    "unet": deployed(unet, image(256), IMAGE),
    "depth-anything": deployed(depth_anything, image(266), IMAGE),
    "sam-decoder": deployed(sam_decoder, clicks, CLICKS, length=2),
    "esrgan": deployed(esrgan, image(48), ANY_SIZE),
    "clip-text": deployed(clip_text, text, TEXT, length=77),
    "minilm-pooled": deployed(mean_pooled, typed_text, TEXT | {"token_type_ids": TEXT["input_ids"]}),
    "modernbert": deployed(modernbert, text, TEXT),
    "roberta-lora": deployed(lora, text, TEXT),
    "qwen3-prefill": deployed(lambda: (qwen3(), prefill), text, TEXT),
    "qwen3-step": deployed(lambda: (qwen3(), step), step_feed(2, (8, 128), (8, 128)), step_axes(2), length=512),
    "moe": deployed(moe, text, TEXT, length=16),
    "mamba2": deployed(mamba2, sixteen_tokens, {"input_ids": {}}, length=16),
    "whisper-encoder": deployed(whisper_encoder, noise(input_features=lambda n: (80, 3000)), batched("input_features")),
    "hifigan-ts": deployed(
        hifigan,
        noise(spectrogram=lambda n: (n, 80)),
        {"spectrogram": {0: "batch", 1: "frames"}},
        dynamo=False,
        length=32,
    ),
    "sd-unet": deployed(sd_unet, noised, batched("sample", "encoder_hidden_states", "timestep")),
    "vae-decoder": deployed(
        vae_decoder, noise(latent=lambda n: (4, 12, 12)), {"latent": {0: "batch", 2: "height", 3: "width"}}
    ),
    "dlrm": deployed(dlrm, candidates, batched("dense", "sparse"), length=256),
}
