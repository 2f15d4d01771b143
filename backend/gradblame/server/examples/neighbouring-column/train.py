import torch
from torch import nn

torch.manual_seed(0)

head = nn.Linear(5, 2)
x, y = torch.randn(32, 5), torch.randn(32)

stats = head(x)
error = (stats[:, 0] - y) * stats[:, 0]
stats[:, 1] += 1.0
loss = error.mean() + stats[:, 1].mean()
loss.backward()
print(f"loss {loss.item():.4f}")
