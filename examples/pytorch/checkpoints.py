"""Training under torchrun that resumes from its last checkpoint, so a restart does not change the result.

The data differs by step and by rank, and the learning rate is low. So the final slope would change if a step were
lost, repeated, or taken with a rank missing, or if the optimizer's momentum were lost.
"""

import json
import os
import time
import uuid
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = int(os.environ.get("STEPS", "60"))
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "1"))  # simulates the time that a real step takes
SAVE_EVERY = 5
LATEST = Path("/checkpoints/latest.pt")


def report(**values):
    if os.environ["LOCAL_RANK"] == "0":
        print(json.dumps(values), flush=True)


def save(state):
    """Writes under a new name and then renames, so that a crash cannot leave half a checkpoint."""
    draft = LATEST.with_name(f"{uuid.uuid4()}.draft")
    torch.save(state, draft)
    draft.replace(LATEST)


dist.init_process_group()

line = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(line.weight)
optimizer = torch.optim.SGD(line.parameters(), lr=0.01, momentum=0.5)
done = 0
if LATEST.exists():
    saved = torch.load(LATEST)
    line.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["done"]
model = torch.nn.parallel.DistributedDataParallel(line)
report(from_step=done)

x = torch.ones(1, 1)
while done < STEPS:
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), (dist.get_rank() + 1) * (done % 7) * x).backward()
    optimizer.step()
    done += 1
    if dist.get_rank() == 0 and done % SAVE_EVERY == 0 and done < STEPS:
        save({"model": line.state_dict(), "optimizer": optimizer.state_dict(), "done": done})
        report(saved_step=done)
    time.sleep(STEP_SECONDS)

report(replicas=dist.get_world_size(), steps=done, slope=line.weight.item())
dist.destroy_process_group()
