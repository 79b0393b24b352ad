"""A small trained network with labelled samples, for trying Billhook without a network."""

from pathlib import Path

DIRECTORY = Path(__file__).parent
MODEL_PATH = DIRECTORY / "model.onnx"
SAMPLES_PATH = DIRECTORY / "samples.npz"
FILES = (MODEL_PATH, SAMPLES_PATH, DIRECTORY / "NOTICE.txt")

TITLE = "Demo: Fashion-MNIST"
DESCRIPTION = (
    "A convolutional network that classifies ten kinds of clothing, with 2,000 labelled images "
    "that were not in its training set. The images are from Zalando's Fashion-MNIST (MIT licence)."
)
CLASS_NAMES = (
    "T-shirt or top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)
