"""Compares one of DeepSpeed's optimizers with the same algorithm in plain torch."""

from collections.abc import Callable
from typing import Any

import torch

STEPS = 10
Optimizer = Callable[[list[Any]], Any]  # makes one for a list of parameters


class Lion:
    """torch.optim has none. The betas are DeepSpeed's defaults."""

    def __init__(self, parameters: list[Any], lr: float, weight_decay: float) -> None:
        self.lr, self.weight_decay = lr, weight_decay
        self.momenta = [(parameter, torch.zeros_like(parameter)) for parameter in parameters]

    def step(self) -> None:
        for parameter, momentum in self.momenta:
            direction = momentum.lerp(parameter.grad, 1 - 0.9).sign()
            parameter.data.mul_(1 - self.lr * self.weight_decay).sub_(direction, alpha=self.lr)
            momentum.lerp_(parameter.grad, 1 - 0.999)


def compare(
    ours: Optimizer,
    reference: Optimizer,
    size: int,
    *,
    tolerance: float = 1e-5,
    dtype: Any = torch.float32,
    device: str = "cpu",
) -> float:
    """Give both the same gradients, and return the largest difference between their parameters.

    The reference computes in float32 on the CPU, and its result is rounded to `dtype` each step.
    """
    torch.manual_seed(0)
    start = torch.randn(size).to(dtype)
    actual = torch.nn.Parameter(start.to(device, copy=True))
    expected = torch.nn.Parameter(start.to(torch.float32, copy=True))
    optimizers = ours([actual]), reference([expected])
    for _ in range(STEPS):
        gradient = torch.randn(size).to(dtype)
        actual.grad, expected.grad = gradient.to(device, copy=True), gradient.float()
        for optimizer in optimizers:
            optimizer.step()
        expected.data.copy_(expected.data.to(dtype))
    result = actual.data.float().cpu()
    torch.testing.assert_close(result, expected.data, rtol=tolerance, atol=tolerance)
    return float((result - expected.data).abs().max())
