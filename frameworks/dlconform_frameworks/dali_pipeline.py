"""The outputs of NVIDIA DALI's pipelines, and `external_source` as their way in."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn

from dlconform.adapter import imports, moves_storage
from dlconform_frameworks.dali import Dali

#: A pipeline lives as long as its first output does, so an export of that outlives them both.
PIPELINES: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def run_on(pipeline: Any, sample: Any) -> Any:
    """Feed a pipeline one sample, and return its output."""
    pipeline.feed_input("sample", [sample])
    [batch] = pipeline.run()
    return batch[0]


def first_output(sample: Any, exec_dynamic: bool, no_copy: bool = False) -> Any:
    """Build a pipeline, and pass one sample through it."""
    pipeline = Pipeline(
        batch_size=1,
        num_threads=1,
        device_id=None,
        prefetch_queue_depth=1,
        exec_dynamic=exec_dynamic,
    )
    with pipeline:
        pipeline.set_outputs(fn.external_source(name="sample", no_copy=no_copy))
    pipeline.build()
    output = run_on(pipeline, sample)
    PIPELINES[output] = pipeline
    return output


class DaliPipeline(Dali):
    """Drives DALI's pipelines.

    An array is the first output of a pipeline of its own, which passes its input through.
    """

    exec_dynamic = True
    #: These routes have nothing to do with a pipeline.
    from_list = as_array = None  # type: ignore[assignment]

    def make(self, values: np.ndarray) -> Any:
        return first_output(values, self.exec_dynamic)

    # Even where the source borrows, the pipeline's output is a buffer of its own.

    @imports("dlpack", "external_source", takes="legacy-capsule", use="copies")
    @imports("array-interface", "external_source", takes="ndarray", use="copies")
    def tensor(self, x: Any) -> Any:
        return first_output(x, self.exec_dynamic)

    @imports("dlpack", "external_source(no_copy)", takes="legacy-capsule", use="copies")
    @imports("array-interface", "external_source(no_copy)", takes="ndarray", use="copies")
    def borrow(self, x: Any) -> Any:
        return first_output(x, self.exec_dynamic, no_copy=True)

    @moves_storage
    def run_again(self, x: Any) -> None:
        pipeline, zeros = PIPELINES[x], np.zeros(x.shape(), self.dtype(x))
        del x
        for _ in range(3):
            run_on(pipeline, zeros)


class DaliLegacyPipeline(DaliPipeline):
    """The older executor, which reuses the buffers of its outputs."""

    exec_dynamic = False
