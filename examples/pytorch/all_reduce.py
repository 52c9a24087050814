"""Synchronous training with DistributedDataParallel. Run it under torchrun, or directly as a pod's only process.

Rank r trains on the line y = (r + 1) x. Alone it would learn the slope r + 1. Together they learn the mean slope.
"""

import json
import os

import torch
import torch.distributed as dist

STEPS = 30

dist.init_process_group()

line = torch.nn.Linear(1, 1, bias=False)
model = torch.nn.parallel.DistributedDataParallel(line)
optimizer = torch.optim.SGD(model.parameters(), lr=0.25)

x = torch.tensor([[-1.0], [1.0]])
y = (dist.get_rank() + 1) * x
for _ in range(STEPS):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()

total = loss.detach()
dist.all_reduce(total)
replicas = dist.get_world_size()
if os.environ["LOCAL_RANK"] == "0":
    result = {"rank": dist.get_rank(), "replicas": replicas, "slope": line.weight.item()}
    print(json.dumps(result | {"loss": total.item() / replicas}), flush=True)
dist.destroy_process_group()
