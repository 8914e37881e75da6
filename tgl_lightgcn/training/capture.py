"""Replay a step from a CUDA graph, which saves launching its kernels one by one."""

from collections.abc import Callable

import torch
from torch import Tensor

from .sampler import Batch

_WARM_UP = 3  # real steps before the capture: kernels compile and libraries allocate in them


class Replay:
    """Runs one ``step``, captured for the shape of the first batch. Other shapes run as they are.

    Each call brings the step: kept here, it would tie its owner's tables into a reference cycle.
    """

    def __init__(self, device: torch.device) -> None:
        self._calls = 0
        self._device = device
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream(device)

    def __call__(self, step: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        if self._calls == 0:
            self._input = Batch(*map(Tensor.clone, batch))
        with torch.cuda.device(self._device):  # the current stream is the current device's
            if batch.user.shape != self._input.user.shape:  # it fixes the other two shapes
                return step(batch)
            for own, new in zip(self._input, batch, strict=True):
                own.copy_(new)
            self._calls += 1
            if self._calls <= _WARM_UP:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    self._loss = step(self._input)
                torch.cuda.current_stream().wait_stream(self._stream)
            else:
                if self._calls == _WARM_UP + 1:
                    with torch.cuda.graph(self._graph, stream=self._stream):
                        self._loss = step(self._input)
                self._graph.replay()
            return self._loss.clone()
