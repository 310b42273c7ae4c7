"""Trains one PyTorch model on Fashion-MNIST twice, with only the optimizer's import changed, and compares the losses.

sudo apt install dataset-fashion-mnist
python examples/fashion_mnist/train.py
"""

import argparse
import gzip
from pathlib import Path

import torch
from torch import nn
from torch.optim import AdamW as TorchAdamW

from warploom.torch import AdamW as WarploomAdamW

Data = tuple[torch.Tensor, torch.Tensor]
BATCH = 128


def read_idx(path: Path, header_bytes: int) -> torch.Tensor:
    return torch.frombuffer(bytearray(gzip.decompress(path.read_bytes())), dtype=torch.uint8, offset=header_bytes)


def load(folder: Path, part: str, device: str) -> Data:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", 16).view(-1, 784)
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz", 8)
    return images.to(device), labels.to(device, torch.int64)


def train(optimizer_class: type[TorchAdamW | WarploomAdamW], data: Data, steps: int) -> tuple[nn.Module, list[float]]:
    images, labels = data
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 256), nn.GELU(), nn.Linear(256, 128), nn.GELU(), nn.Linear(128, 10))
    model.to(images.device)
    optimizer = optimizer_class(model.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=steps)
    losses = []
    for batch in torch.randint(len(images), (steps, BATCH)).to(images.device):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images[batch] / 255), labels[batch])
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.detach())
    return model, torch.stack(losses).tolist()


def accuracy(model: nn.Module, data: Data) -> float:
    images, labels = data
    with torch.no_grad():
        return float((model(images / 255).argmax(1) == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="the four idx files"
    )
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is missing: install Debian's dataset-fashion-mnist, or give --data")

    training, test = (load(arguments.data, part, arguments.device) for part in ("train", "t10k"))
    their_model, theirs = train(TorchAdamW, training, arguments.steps)
    our_model, ours = train(WarploomAdamW, training, arguments.steps)

    print(f"{'step':>8} {'torch.optim':>12} {'warploom.torch':>15}")
    for step in range(0, arguments.steps, max(1, arguments.steps // 10)):
        print(f"{step:8} {theirs[step]:12.6f} {ours[step]:15.6f}")
    print(f"accuracy {accuracy(their_model, test):12.4f} {accuracy(our_model, test):15.4f}")
    print(f"largest difference in loss: {max(abs(a - b) for a, b in zip(ours, theirs)):.1e}")


if __name__ == "__main__":
    main()
