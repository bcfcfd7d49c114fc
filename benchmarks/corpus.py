"""Ten public models as ONNX files: three as they are published, and seven exported from PyTorch.

python benchmarks/corpus.py FOLDER
"""

import shutil
import sys
from pathlib import Path

import numpy as np

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
IDS = {"input_ids": np.arange(1000, 1032).reshape(2, 16)}
MASKED = {**IDS, "attention_mask": (np.arange(16) < [[16], [9]]).astype(np.int64)}
PIXELS = {"pixel_values": np.zeros((2, 3, 224, 224), np.float32)}
# A name's ending says which exporter makes it: TorchScript's, or dynamo's before its own optimizer.
EXPORTED = {
    "bert-nomask-ts": ("google-bert/bert-base-uncased", "AutoModel", IDS, {}),
    "bert-nomask-dynamo": ("google-bert/bert-base-uncased", "AutoModel", IDS, {}),
    "distilgpt2-ts": ("distilbert/distilgpt2", "AutoModel", MASKED, {"use_cache": False}),
    "t5-encoder-dynamo": ("google-t5/t5-small", "T5EncoderModel", MASKED, {}),
    "smollm2-ts": ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModel", MASKED, {"use_cache": False}),
    "resnet50-dynamo": ("microsoft/resnet-50", "AutoModel", PIXELS, {}),
    "dinov2-ts": ("facebook/dinov2-small", "AutoModel", PIXELS, {}),
}
# With both noise scales at zero, piper gives the same answer each time.
PIPER_FEEDS = {"input": np.arange(1, 33)[None], "input_lengths": [32], "scales": np.float32([0, 1, 0])}


def export(name, path):
    import torch
    import transformers

    repository, loader, feeds, options = EXPORTED[name]
    net = getattr(transformers, loader).from_pretrained(repository, attn_implementation="eager", dtype=torch.float32)

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, *inputs):
            return self.net(**dict(zip(feeds, inputs)), **options)[0]

    axes = {key: {0: "batch", 1: "length"} if array.ndim == 2 else {0: "batch"} for key, array in feeds.items()}
    if dynamo := name.endswith("-dynamo"):
        how = {
            "dynamic_shapes": (tuple(axes.values()),),
            "opset_version": 18,
            "optimize": False,
            "external_data": False,
        }
    else:
        how = {"dynamic_axes": axes, "opset_version": 17}
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(FirstOutput().eval(), inputs, path, input_names=list(feeds), dynamo=dynamo, verbose=False, **how)


def download(name, path):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(*PUBLISHED[name]), path)


def ensure(folder):
    """The models' paths. Those that are not in the folder yet are made."""
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "piper.npz", **PIPER_FEEDS)
    paths = [folder / f"{name}.onnx" for name in (*PUBLISHED, *EXPORTED)]
    for path in paths:
        if not path.exists():
            (download if path.stem in PUBLISHED else export)(path.stem, partial := path.with_suffix(".part"))
            partial.replace(path)
    return paths


if __name__ == "__main__":
    ensure(Path(sys.argv[1]))
