"""Fits a line to random points, with each GPU drawing its own."""

import os

import torch
import torch.distributed as distributed

device = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(device)
distributed.init_process_group("nccl")
torch.manual_seed(distributed.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1).to(device), device_ids=[device])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(1001):
    points = torch.randn(256, 64, device=device)
    loss = torch.nn.functional.mse_loss(model(points), points.sum(dim=1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0 and distributed.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.4f}", flush=True)

distributed.destroy_process_group()
