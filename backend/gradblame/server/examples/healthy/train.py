import torch
from torch import nn

torch.manual_seed(0)
points = torch.randn(128, 2)
labels = (points[:, 0] * points[:, 1] > 0).long()

model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(inplace=True), nn.Linear(16, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

for step in range(5):
    loss = nn.functional.cross_entropy(model(points), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
