"""Asynchronous training with ParameterServerStrategy. Every task runs this file, and TF_CONFIG tells it its role.

The chief has the workers learn the line y = 3x, and saves the weights in MODEL_DIR, where the evaluator waits for them.
The job ends with the chief, which therefore waits for the evaluator. Workers and parameter servers serve until then.
"""

import json
import os
import time
from pathlib import Path

import keras
import tensorflow as tf

STEPS = 60
LEARNING_RATE = 0.1
WEIGHTS = Path(os.environ.get("MODEL_DIR", "/model"), "final.weights.h5")
EVALUATED = WEIGHTS.with_name("evaluated")


def build_model():
    return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])


def loss_of(model, points):
    x = tf.reshape(points, (-1, 1))
    return tf.reduce_mean(keras.losses.mean_squared_error(3 * x, model(x)))


def coordinate(resolver):
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        model = build_model()
        steps = tf.Variable(0)
    variables = [variable.value for variable in model.trainable_variables]

    def learn():
        with tf.GradientTape() as tape:
            loss = loss_of(model, [-1.0, 1.0])
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(LEARNING_RATE * gradient, use_locking=True)
        steps.assign_add(1, use_locking=True)

    step = tf.function(lambda: strategy.run(learn))
    for _ in range(STEPS):
        coordinator.schedule(step)
    coordinator.join()

    partial = WEIGHTS.with_name("partial.weights.h5")
    model.save_weights(partial)
    partial.replace(WEIGHTS)  # so that the evaluator never reads half a file
    report(steps=int(steps), slope=model.get_weights()[0].item(), device=variables[0].device)
    wait_for(EVALUATED)


def serve(resolver):
    server = tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc")
    server.join()


def evaluate(resolver):
    wait_for(WEIGHTS)
    model = build_model()
    model.load_weights(WEIGHTS)
    report(slope=model.get_weights()[0].item(), loss=float(loss_of(model, [2.0, 5.0])))
    EVALUATED.touch()


def wait_for(path):
    while not path.exists():
        time.sleep(1)


def report(**values):
    print(json.dumps(values), flush=True)


resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
{"chief": coordinate, "worker": serve, "ps": serve, "evaluator": evaluate}[resolver.task_type](resolver)
