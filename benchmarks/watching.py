"""Measures what watching costs, as ratios to the same loops unwatched.

    python benchmarks/watching.py

The exit status is 1 if a target is missed.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from processes import DLCONFORM, measure

import dlconform

#: Every crossing here is guarded against a write, which is the kind that needs the most memory.
LOOP = """
import os, numpy as np, pyarrow as pa
for count in range(int(os.environ["CROSSINGS"])):
    pa.array(np.arange(2.0 + count % 500))
"""
FEATURES = np.random.default_rng(0).normal(size=(50, 64, 32)).astype("float32")
LABELS = np.random.default_rng(1).integers(10, size=(50, 64))


def torch_loop():
    import torch

    torch.set_num_threads(1)
    layers = torch.nn.Linear(32, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
    model = torch.nn.Sequential(*layers)
    optimiser = torch.optim.Adam(model.parameters())

    def epoch():
        for x, y in zip(FEATURES, LABELS, strict=True):
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(torch.from_numpy(x)), torch.as_tensor(y))
            loss.backward()
            optimiser.step()
            loss.detach().numpy()

    return epoch


def keras_loop():
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    model = keras.Sequential([keras.layers.Dense(128, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")

    def epoch():
        for x, y in zip(FEATURES, LABELS, strict=True):
            model.train_on_batch(x, y)

    return epoch


def seconds_of(epoch):
    epoch()  # A line's first crossing costs more, and a real program has few of those.
    began = time.process_time()
    epoch()
    return time.process_time() - began


def slowdown(epoch):
    """Alternate the two, since the machine's speed drifts."""
    ratios, plain = [], []
    for _ in range(41):
        plain.append(seconds_of(epoch))
        with dlconform.watch(quiet=True) as watched:
            ratios.append(seconds_of(epoch) / plain[-1])
    crossings = sum(each.count for each in watched.crossings) / len(FEATURES) / 2
    step = statistics.median(plain) / len(FEATURES)
    return statistics.median(ratios), f"{crossings:.0f} crossings in a step of {step * 1e6:.0f} us"


def figures():
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder) / "loop.py").write_text(LOOP)
        command = [*DLCONFORM, "watch", script]
        few, many = (measure(command, memory=True, CROSSINGS=n) for n in ("10000", "300000"))
    assert (few.status, many.status) == (0, 0)
    detail = f"{many.peak_bytes / 1e6:.0f} MB against {few.peak_bytes / 1e6:.0f} MB"
    yield "memory, 300,000 crossings to 10,000", many.peak_bytes / few.peak_bytes, detail
    yield "a PyTorch loop, watched to unwatched", *slowdown(torch_loop())
    yield "a Keras loop on JAX, watched to unwatched", *slowdown(keras_loop())


def main():
    missed = False
    for what, figure, detail in figures():
        missed |= figure > 1.1
        verdict = "met" if figure <= 1.1 else "MISSED"
        print(f"{what:44} {figure:6.2f} <= 1.1 {verdict:6} {detail}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
