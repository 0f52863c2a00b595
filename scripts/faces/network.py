"""The face detector: a fully convolutional network with a CenterNet-like output."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def build_block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """Return a 3x3 convolution with batch normalization and ReLU."""
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class FaceDetector(nn.Module):
    """Map RGB in 0..1, with sides that are multiples of 32, to four channels at OUTPUT_STRIDE.

    The channels are the face logit, the x and y offsets from the cell's center to the face's center
    in units of the face size, and log(face size / REFERENCE_SIZE). Boxes are square. Several cells
    respond to one face, so decoding needs non-maximum suppression.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stage8 = nn.Sequential(
            build_block(3, 8, 2), build_block(8, 16, 2), build_block(16, 32, 2), build_block(32, 32)
        )
        self.stage16 = nn.Sequential(build_block(32, 48, 2), build_block(48, 48))
        self.stage32 = nn.Sequential(build_block(48, 64, 2), build_block(64, 64, dilation=2))
        self.lateral32 = nn.Conv2d(64, 48, 1)
        self.merge16 = build_block(48, 32)
        self.merge8 = build_block(32, 32)
        self.output = nn.Conv2d(32, 4, 1)
        with torch.no_grad():
            self.output.weight.mul_(0.1)
            self.output.get_parameter("bias").copy_(torch.tensor([-4.0, 0.0, 0.0, 0.0]))

    def forward(self, images: Tensor) -> Tensor:
        features8 = self.stage8(images - 0.5)
        features16 = self.stage16(features8)
        context = functional.interpolate(self.lateral32(self.stage32(features16)), scale_factor=2)
        context = functional.interpolate(self.merge16(features16 + context), scale_factor=2)
        return self.output(self.merge8(features8 + context))
