"""Trains a small network in a plain PyTorch loop. It needs no TensorFlow.

Run it with KERAS_BACKEND=torch.
"""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

import keras_augment as ka


def network(classes: int) -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())

    blocks = block(3, 32), block(32, 64), block(64, 128)
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(128 * 4 * 4, classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="with train/ and test/, each with a subfolder for a class")
    parser.add_argument("--epochs", type=int, default=20)
    given, start = parser.parse_args(), time.monotonic()
    torch.manual_seed(0)

    train, test = (
        ka.ImageFolderSource(given.folder, split=split, channels=3).cached(resize=(32, 32))
        for split in ("train", "test")
    )
    if not train.class_names:
        parser.error(f"{given.folder}/train needs a subfolder of images for each class.")
    layers = [ka.RandomCrop(32, 32, padding=4), ka.RandomFlip(), ka.Rescale(to=(-1, 1))]
    augment = ka.Pipeline(layers, output_format="channels_first", seed=0)
    examples = train.examples(augment, training=True)
    batches = DataLoader(examples, 64, shuffle=True, collate_fn=examples.collate)
    unseen = test.examples(augment, training=False)
    checks = DataLoader(unseen, 256, collate_fn=unseen.collate)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = network(len(train.class_names)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    steps = given.epochs * len(batches)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)

    for epoch in range(1, given.epochs + 1):
        model.train()
        for images, labels in batches:
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()

        model.eval()
        right = 0
        with torch.no_grad():
            for images, labels in checks:
                right += int((model(images.to(device)).argmax(1).cpu() == labels).sum())
        print(f"epoch {epoch}: test accuracy {right / len(unseen):.1%}", flush=True)
    print(f"{time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
