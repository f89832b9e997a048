"""torchvision's initial weights for VGG and MobileNet."""

from nove import nn
from nove.models.families.resnet import initialise_convolutions
from nove.nn import init


def initialise(model: nn.Module) -> None:
    """He's rule for convolutions, N(0, 0.01²) for linear layers, and biases of 0."""
    initialise_convolutions(model)
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            init.normal_(layer.weight, 0, 0.01)
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            init.zeros_(layer.bias)
