"""Saves the models of `computed_models.py` in a folder, from Hugging Face.

It needs torch, transformers and onnx, and nothing of this project, so give it an environment of
its own.
"""

import argparse
import shutil
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

TOKENS = 32


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


def export(model: torch.nn.Module, path: Path, **examples: torch.Tensor) -> None:
    torch.onnx.export(
        Logits(model, list(examples)).eval(),
        tuple(examples.values()),
        path,
        input_names=list(examples),
        output_names=["logits"],
        opset_version=17,
        dynamo=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copyfile(minilm, folder / "minilm.onnx")
    resnet = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    export(resnet, folder / "resnet50.onnx", pixel_values=torch.zeros(1, 3, 224, 224))
    gpt = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", attn_implementation="eager", use_cache=False
    )
    tokens = torch.arange(TOKENS)[None]
    export(
        gpt, folder / "distilgpt2.onnx", input_ids=tokens, attention_mask=torch.ones_like(tokens)
    )


if __name__ == "__main__":
    main()
