"""Synchronous training that resumes from its last checkpoint, so a restart does not change the result.

The data differs by step and by worker, and the learning rate is low. So the final slope would change if a step were
lost, repeated, or taken with a worker missing.
"""

import json
import os
import time

import tensorflow as tf

STEPS = int(os.environ.get("STEPS", "60"))
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "1"))  # simulates the time that a real step takes
SAVE_EVERY = 5

strategy = tf.distribute.MultiWorkerMirroredStrategy()
worker = int(os.environ["POD_INDEX"])

with strategy.scope():
    slope = tf.Variable(0.0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)
done = tf.Variable(0)
checkpoints = tf.train.CheckpointManager(tf.train.Checkpoint(slope=slope, done=done), "/checkpoints", max_to_keep=3)
checkpoints.restore_or_initialize()
print(json.dumps({"from_step": int(done)}), flush=True)


def learn(target):
    with tf.GradientTape() as tape:
        loss = tf.square(slope - target)
    gradient = tf.distribute.get_replica_context().all_reduce("MEAN", tape.gradient(loss, slope))
    slope.assign_sub(0.01 * gradient)


step = tf.function(lambda target: strategy.run(learn, args=(target,)))
while int(done) < STEPS:
    step(tf.constant(float((worker + 1) * (int(done) % 7))))
    done.assign_add(1)
    if worker == 0 and int(done) % SAVE_EVERY == 0 and int(done) < STEPS:
        checkpoints.save()
        print(json.dumps({"saved_step": int(done)}), flush=True)
    time.sleep(STEP_SECONDS)

result = {"replicas": strategy.num_replicas_in_sync, "steps": int(done), "slope": float(slope.numpy())}
print(json.dumps(result), flush=True)
