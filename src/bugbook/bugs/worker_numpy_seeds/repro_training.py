"""Learn the sum of 48 numbers from fresh examples. Print each epoch's training and test loss."""

import numpy as np
import torch
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, Dataset


class Sums(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        x = np.random.randn(48).astype("float32")
        return x, x.sum(keepdims=True)


np.random.seed(0)
torch.manual_seed(0)
model, unseen = torch.nn.Linear(48, 1), torch.randn(1000, 48)
optimizer = torch.optim.SGD(model.parameters(), lr=0.04)
loader = DataLoader(Sums(), batch_size=8, num_workers=2, multiprocessing_context="fork")
for _ in range(12):
    losses = []
    for x, y in loader:
        optimizer.zero_grad()
        loss = mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(np.mean(losses), mse_loss(model(unseen), unseen.sum(1, keepdim=True)).item())
