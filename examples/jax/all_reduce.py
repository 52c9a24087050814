"""Synchronous training in JAX, with one batch that is spread over the devices of every pod.

Process r trains on the line y = (r + 1) x. Alone it would learn the slope r + 1. Together they learn the mean slope.
"""

import json
import os

import jax
import numpy as np

STEPS = 30

# JAX reads JAX_COORDINATOR_ADDRESS by itself, but has to be given the other two variables. With all three known, its
# own cluster detection is not needed.
jax.distributed.initialize(
    num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
    process_id=int(os.environ["JAX_PROCESS_ID"]),
    cluster_detection_method="deactivate",
)

rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "batch"), jax.P("batch"))
own = np.tile(np.float32([-1, 1]), jax.local_device_count())
x = jax.make_array_from_process_local_data(rows, own)
y = jax.make_array_from_process_local_data(rows, (jax.process_index() + 1) * own)


@jax.jit
def step(slope, x, y):
    loss, gradient = jax.value_and_grad(lambda slope: ((slope * x - y) ** 2).mean())(slope)
    return slope - 0.25 * gradient, loss


slope = 0.0
for _ in range(STEPS):
    slope, loss = map(float, step(slope, x, y))

result = {"rank": jax.process_index(), "replicas": jax.process_count(), "slope": slope, "loss": loss}
print(json.dumps(result), flush=True)
