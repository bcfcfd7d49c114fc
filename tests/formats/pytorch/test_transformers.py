"""Architectures from transformers at small sizes, against eager PyTorch at two input sizes."""

import pytest
import torch
from modules import Net, assert_same, dynamic, normal, optimized

transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 32}
TEXT = {**SMALL, "vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2, "use_cache": False}
IMAGE = {**SMALL, "image_size": 16, "patch_size": 8}
ARCHITECTURES = {
    "BertForSequenceClassification": TEXT,
    "RobertaForMaskedLM": {**TEXT, "attn_implementation": "eager"},
    "T5EncoderModel": {"vocab_size": 50, "d_model": 16, "d_kv": 4, "d_ff": 32, "num_layers": 1, "num_heads": 4},
    "CLIPTextModel": TEXT,
    "Qwen2ForCausalLM": DECODER,
    "GPTNeoXForCausalLM": {**TEXT, "use_cache": False, "rotary_pct": 0.5, "attn_implementation": "eager"},
    "ViTForImageClassification": IMAGE,
    "Dinov2Model": {**IMAGE, "attn_implementation": "eager"},
    "ConvNextForImageClassification": {"num_stages": 2, "hidden_sizes": [4, 8], "depths": [1, 1]},
    "RegNetForImageClassification": {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "groups_width": 4},
    "PoolFormerModel": {"num_encoder_blocks": 1, "depths": [1], "hidden_sizes": [8]},
}


def text(batch, length):
    """The last row is padded on the left, so that a decoder has queries that may attend to nothing."""
    ids, mask = (normal(batch, length).abs() * 10).long() + 3, torch.ones(batch, length, dtype=torch.long)
    mask[-1, :2] = 0
    return ids, mask


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_result_agrees_at_two_sizes(name):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**ARCHITECTURES[name]))
    for tensor in model.state_dict().values():  # fresh ones and zeros would hide faults
        if tensor.is_floating_point():
            tensor.add_(torch.randn_like(tensor) / 8)
    if model.main_input_name == "input_ids":
        net = Net(lambda net, ids, mask: net.model(input_ids=ids, attention_mask=mask)[0], model=model)
        inputs, shapes = [text(2, 6), text(3, 9)], dynamic([0, 1], [0, 1])
    else:
        net = Net(lambda net, pixels: net.model(pixels)[0], model=model)
        inputs, shapes = [(normal(batch, 3, 16, 16),) for batch in (2, 3)], dynamic([0])
    result = optimized(net, *inputs[0], dynamic_shapes=shapes)
    assert result.report.verified, result.report.verification
    assert result.report.nodes_after < result.report.nodes_before
    for args in inputs:
        assert_same(net, result.model, *args)
