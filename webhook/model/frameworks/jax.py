"""JAX reads the address by itself. The script passes the other two to `jax.distributed.initialize`."""

from collections.abc import Mapping
from typing import ClassVar

from webhook.model.framework import LEADER_ADDRESS, RANK, SIZE, Framework, Value


class Jax(Framework):
    restarts_job = True
    default_port = 6666
    port_names = ("jaxjob-port",)
    variables: ClassVar[Mapping[str, Value]] = {
        "JAX_COORDINATOR_ADDRESS": LEADER_ADDRESS,
        "JAX_NUM_PROCESSES": SIZE,
        "JAX_PROCESS_ID": RANK,
    }


FRAMEWORK = Jax()
