"""Make the outputs that perfkit's own ResNet-18 and DETR graphs are held to.

Run it in an environment of its own: `pip install torch timm transformers av`. It writes
frame.png, a frame of the sample clip, and outputs.npz, what timm and transformers make of it.
"""

import contextlib
from pathlib import Path

import av
import numpy as np
import torch

HERE = Path(__file__).parent
DETR = "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
RESNET = "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"

try:
    import torchvision  # noqa: F401
except RuntimeError:  # A torchvision built for another torch lacks two operators that go unused.
    for name in ("nms", "qnms"):
        with contextlib.suppress(RuntimeError):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


def main():
    import timm
    import transformers

    with av.open(str(HERE.parents[2] / "data" / "sample.mp4")) as clip:
        image = next(clip.decode(video=0)).to_image(width=512, height=384)
    image.save(HERE / "frame.png", optimize=True)
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    whole = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]

    resnet = timm.create_model(f"hf-hub:{RESNET[0]}@{RESNET[1]}", pretrained=True).eval()
    detr = transformers.DetrForObjectDetection.from_pretrained(DETR[0], revision=DETR[1]).eval()
    with torch.no_grad():
        outputs = {"resnet": resnet(whole[..., :224, 288:]).numpy()}
        for name, part in (("detr", whole), ("detr_odd", whole[..., 30:330, 251:])):
            found = detr(pixel_values=part)
            outputs[f"{name}_logits"] = found.logits.numpy()
            outputs[f"{name}_boxes"] = found.pred_boxes.numpy()
    versions = [f"{m.__name__} {m.__version__}" for m in (torch, timm, transformers)]
    np.savez_compressed(HERE / "outputs.npz", made_with=versions, **outputs)


if __name__ == "__main__":
    main()
