"""Synchronous training with MultiWorkerMirroredStrategy, which reads the cluster from TF_CONFIG.

Task r trains on the line y = (r + 1) x. Alone it would learn the slope r + 1. Together they learn the mean slope.
Keras 3's model.fit fails under this strategy, so the loop is written out.
"""

import json

import keras
import tensorflow as tf

STEPS = 30

strategy = tf.distribute.MultiWorkerMirroredStrategy()

with strategy.scope():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    optimizer = keras.optimizers.SGD(learning_rate=0.25)
    optimizer.build(model.trainable_variables)


def shard(context):
    x = tf.constant([[-1.0], [1.0]])
    return tf.data.Dataset.from_tensors((x, (context.input_pipeline_id + 1) * x)).repeat()


def learn(x, y):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(keras.losses.mean_squared_error(y, model(x, training=True)))
    optimizer.apply_gradients(
        zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables, strict=True)
    )
    return loss


@tf.function
def step(batches):
    return strategy.reduce("SUM", strategy.run(learn, args=next(batches)), axis=None)


batches = iter(strategy.distribute_datasets_from_function(shard))
for _ in range(STEPS):
    loss = step(batches)

slope = model.get_weights()[0].item()
print(json.dumps({"replicas": strategy.num_replicas_in_sync, "slope": slope, "loss": float(loss)}), flush=True)
