"""Time training steps with and without `bugbook.audit()`, and the audit's start-up."""

import statistics
import sys
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import bugbook
from tools.common import median_seconds, python, timed


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            *_conv(inputs, outputs, 3, stride), nn.ReLU(), *_conv(outputs, outputs, 3, 1)
        )
        self.skip = nn.Sequential(*(_conv(inputs, outputs, 1, stride) if stride > 1 else ()))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def _conv(inputs: int, outputs: int, size: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def resnet18() -> tuple[nn.Module, Tensor]:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = (*_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head), torch.randn(8, 3, 64, 64)


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(256, width), nn.Linear(width, 256)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, layers)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.size(1))
        logits: Tensor = self.head(self.layers(self.embedding(tokens), mask, is_causal=True))
        return logits.flatten(0, 1)


class Copies(nn.Linear):
    """The worst case: nothing but the cheapest watched operator."""

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(1000):
            x = x.clone()
        return super().forward(x)


MODELS: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    "ResNet-18, 8 images of 64 x 64": resnet18,
    "GPT of width 128, 8 x 128 tokens": lambda: (Transformer(128, 4), torch.randint(256, (8, 128))),
    "GPT of width 8, 1 x 4 tokens": lambda: (Transformer(8, 4), torch.randint(256, (1, 4))),
    "1,000 clones of 4 numbers": lambda: (Copies(4, 4), torch.randn(1, 4)),
}


def ratio(model: nn.Module, x: Tensor, steps: int = 10, turns: int = 9) -> tuple[float, float]:
    """A plain step's seconds, and how many times as long a watched one takes."""
    optimizer = torch.optim.AdamW(model.parameters())

    def train() -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            logits = model(x)
            nn.functional.cross_entropy(logits, torch.zeros(len(logits)).long()).backward()
            optimizer.step()

    def watched_seconds() -> float:
        with bugbook.audit():
            return timed(train)[0]

    train()
    ratios = [(plain := timed(train)[0], watched_seconds() / plain) for _ in range(turns)]
    seconds, times = map(statistics.median, zip(*ratios, strict=True))
    return seconds / steps, times


def main() -> None:
    torch.set_num_threads(1)
    for name, make in MODELS.items():
        seconds, times = ratio(*make())
        print(f"{name}: {1000 * seconds:.1f} ms a step, {times:.2f} times as long under audit")
    bare = ("-c", "import torch")
    audited = ("-m", "bugbook", "audit", "--", sys.executable, *bare)
    plain, watched = median_seconds([partial(python, *bare), partial(python, *audited)], 7)
    print(f"Start-up and the closing lines: {watched - plain:.2f} s more than {plain:.2f} s")


if __name__ == "__main__":
    main()
