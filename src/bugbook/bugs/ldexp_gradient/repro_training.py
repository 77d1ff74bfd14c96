"""Fit eight numbers, each stored as a mantissa and a fixed exponent, and print the losses."""

import torch

target = torch.tensor([0.1, 0.2, 0.3, 0.4, 0.6, 1.2, 1.5, 3.0])
exponents = torch.frexp(target).exponent  # negative for the four numbers below one half
mantissas = torch.zeros(8, requires_grad=True)
optimizer = torch.optim.SGD([mantissas], lr=0.2)
for _ in range(30):
    optimizer.zero_grad()
    loss = (torch.ldexp(mantissas, exponents) / target - 1).square().mean()
    loss.backward()
    optimizer.step()
    print(f"{loss:.4f}")
