"""Times the two picture encoders in OpenVINO and ONNX Runtime against our own forms, on one thread.

pip install openvino onnxruntime onnx
OMP_NUM_THREADS=1 python benchmarks/runtimes.py PHOTO

The error is that of the result against torch in float32, as a share of its norm.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import openvino
import torch
from faster_forms import CPU, cpu_seconds
from onnxruntime.quantization import quantize_dynamic
from PIL import Image

from openvoxel.models.embedders import Siglip
from openvoxel.models.loading import Loader
from openvoxel.models.sam import Sam
from openvoxel.progress import Progress
from openvoxel.settings import Settings


class Encoder(torch.nn.Module):
    def __init__(self, model: Any, encode: Callable[[Any, torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.model, self.encode = model, encode

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.encode(self.model, pixels)


def in_runtimes(
    stock: Encoder, pixels: torch.Tensor, folder: Path
) -> Iterator[tuple[str, Callable[[], Any]]]:
    floats, bytes_, inputs = folder / "floats.onnx", folder / "bytes.onnx", {"pixels": pixels.numpy()}
    torch.onnx.export(stock.eval(), (pixels,), floats, dynamo=False, input_names=[*inputs], opset_version=20)
    quantize_dynamic(floats, bytes_, ["MatMul"], per_channel=True, reduce_range=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for kind, path in {"float32": floats, "8 bits": bytes_}.items():
        yield f"ONNX Runtime, {kind}", partial(onnxruntime.InferenceSession(path, options).run, None, inputs)
        compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": 1})
        yield f"OpenVINO, {kind}", partial(compiled, inputs)


def compare(name: str, stock: Encoder, ours: Encoder, pixels: torch.Tensor) -> None:
    wanted = stock(pixels).numpy()
    with tempfile.TemporaryDirectory() as folder:
        rivals = {"torch, float32": lambda: [stock(pixels)], "ours": lambda: [ours(pixels)]}
        for rival, encode in (*rivals.items(), *in_runtimes(stock, pixels, Path(folder))):
            error = np.linalg.norm(np.asarray(encode()[0]) - wanted) / np.linalg.norm(wanted)
            print(f"{name}, {rival}: {cpu_seconds(encode, 3):.2f} s, error {error:.2f}", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photo", type=Path)
    photo = np.array(Image.open(parser.parse_args().photo).convert("RGB"))
    settings, loader = Settings(), Loader(CPU, Progress())
    towers = [Siglip(settings.models.image_embedder, loader, int8) for int8 in (False, True)]
    stock, ours = (Encoder(own._vision, lambda m, x: m.head(m(x).last_hidden_state)) for own in towers)
    pixels = towers[0]._processor(images=photo, return_tensors="pt").pixel_values
    compare("SigLIP 2", stock.float(), ours, pixels)  # some processors load it in bfloat16
    sam = Sam(settings.models.segmenter, loader, settings.group.segmenter_size)
    stock = Encoder(sam._model, lambda m, x: m.get_image_embeddings(x)[-1])
    ours = Encoder(sam._model, loader.autocast()(lambda m, x: m.get_image_embeddings(x)[-1].float()))
    compare("SAM 2", stock, ours, sam._processor(images=photo, return_tensors="pt").pixel_values)


if __name__ == "__main__":
    main()
