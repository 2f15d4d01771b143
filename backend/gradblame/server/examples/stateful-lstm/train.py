import torch
from torch import nn

torch.manual_seed(0)


class StatefulLSTM(nn.Module):
    """Remembers its state from one batch to the next."""

    def __init__(self, streams, width=16):
        super().__init__()
        self.cell = nn.LSTMCell(1, width)
        self.head = nn.Linear(width, 1)
        self.register_buffer("hidden", torch.zeros(streams, width))
        self.register_buffer("memory", torch.zeros(streams, width))

    def forward(self, window):
        h, c = self.hidden, self.memory
        for value in window:
            h, c = self.cell(value, (h, c))
        self.hidden.copy_(h.detach())
        self.memory = c.detach()
        return self.head(h)


series = torch.sin(0.2 * torch.arange(61.0)[:, None, None] + 6 * torch.rand(1, 4, 1))
model = StatefulLSTM(streams=4)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for start in range(0, 60, 12):
    forecast = model(series[start : start + 12])
    loss = nn.functional.mse_loss(forecast, series[start + 12])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"from {start}: loss {loss.item():.4f}")
