"""Exports the benchmark's ONNX models, at full size with random weights, into a folder.

Each gets a folder with model.onnx and one input_I.pb for each input.
"""

import sys
import warnings
from pathlib import Path

import onnx
import torch
import torchvision
import transformers

warnings.simplefilter("ignore")


def export(folder, model, inputs, outputs, axes=None):
    folder.mkdir(parents=True, exist_ok=True)
    for i, value in enumerate(inputs.values()):
        onnx.save_tensor(onnx.numpy_helper.from_array(value.numpy()), folder / f"input_{i}.pb")
    with torch.no_grad():
        torch.onnx.export(model.eval(), tuple(inputs.values()), folder / "model.onnx", dynamo=False, opset_version=17,
                          input_names=list(inputs), output_names=outputs, dynamic_axes=axes)


def classifier(folder, model):
    """Gives batch norm real statistics, without which the activations vanish into denormal numbers."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    export(folder, model, {"image": torch.randn(1, 3, 224, 224)}, ["logits"], {"image": {0: "batch"}})


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        shape = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536,
                                        attn_implementation="eager")
        self.bert = transformers.BertModel(shape, add_pooling_layer=False)

    def forward(self, ids, mask):
        return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state


def minilm(folder):
    inputs = {"ids": torch.randint(30_000, (1, 128)), "mask": torch.ones(1, 128, dtype=torch.int64)}
    inputs["mask"][:, 120:] = 0
    export(folder, Encoder(), inputs, ["hidden"], {name: {0: "batch", 1: "tokens"} for name in inputs})


class Decoder(torch.nn.Module):
    LAYERS, KEY_HEADS, HEAD_SIZE = 12, 4, 64

    def __init__(self):
        super().__init__()
        shape = transformers.LlamaConfig(hidden_size=768, num_hidden_layers=self.LAYERS, num_attention_heads=12, vocab_size=32_000,
                                         num_key_value_heads=self.KEY_HEADS, intermediate_size=2048, attn_implementation="eager")
        self.llama = transformers.LlamaForCausalLM(shape)

    def forward(self, ids, *past):
        cache = transformers.DynamicCache()
        for layer in range(self.LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.llama(input_ids=ids, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def llama(folder):
    """Its outputs after the first are the next run's inputs after the first."""
    past = {f"past{i}": torch.randn(1, Decoder.KEY_HEADS, 128, Decoder.HEAD_SIZE) for i in range(2 * Decoder.LAYERS)}
    outputs = ["logits"] + [f"present{i}" for i in range(len(past))]
    export(folder, Decoder(), {"ids": torch.tensor([[7]])} | past, outputs, {name: {2: "past"} for name in past})


def main():
    final = Path(sys.argv[1])
    root = final.with_suffix(".part")
    torch.manual_seed(1)
    minilm(root / "minilm")
    llama(root / "llama")
    for name in ("resnet18", "resnet50", "mobilenet_v3_large"):
        classifier(root / name, torchvision.models.get_model(name))
    root.rename(final)


if __name__ == "__main__":
    main()
