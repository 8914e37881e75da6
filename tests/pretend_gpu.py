"""A pretend CUDA device, so that the tests marked ``gpu`` run on a machine without one.

Every tensor really lives on the CPU, and its storage carries a label that says where it pretends to
be. Two of torch's modes do the rest:

- ``_Calls`` sees Python's calls. It answers ``.device``, and turns ``device=`` and ``.to()`` into
  labels.
- ``_Operators`` sees each operator, those of backward passes too. It passes labels on, applies
  CUDA's rules, and records the operators of a CUDA graph.

It cannot show speed, work space, streams, Triton's kernels, CUDA's rounding, or that CUDA has an
operator at all. ``test_pretend_gpu.py`` plants each fault that it does find.
"""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
import torch._dynamo  # imported later, it would look for the real driver
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

CUDA = torch.device("cuda", 0)
# torch makes temporaries "where the input is", which we cannot see. They are on EITHER side, until
# they meet a tensor or are returned to Python.
HOST, GPU, EITHER = "cpu", "cuda:0", "either"

# The host needs these operators' results, or the size of their results, before it can go on.
_WAITING = {
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive", "_coalesce"),
}
_GROUPING = "_group_tensors_by_device_and_dtype"
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_TAKE_HOST_SCALARS = {"masked_fill", "masked_fill_", "fill_", "index_fill_", *_INDEXING}


class Gpu:
    """The device's state. Tests may read its lists and ``peak_bytes``, and set the rest."""

    def __init__(self):
        self.waits = []  # the cause of each wait for the host
        self.operators = []  # (name, input tensors) of each operator, if keeps_operators
        self.keeps_operators = self.forbids_waits = False
        self.free_bytes = self.total_bytes = 16 << 30
        self.held_bytes = self.peak_bytes = 0  # of tensors, with no library's work space
        self.capturing = None  # the _Graph that is being recorded

    def allocate(self, storage):
        self.held_bytes += storage.nbytes()
        self.peak_bytes = max(self.peak_bytes, self.held_bytes)
        weakref.finalize(storage, self._free, storage.nbytes())

    def _free(self, size):
        self.held_bytes -= size

    def wait(self, cause):
        if self.capturing or self.forbids_waits:
            raise RuntimeError(
                f"{cause} is a synchronizing CUDA operation, which is forbidden here"
            )
        self.waits.append(cause)


gpu = Gpu()


@contextmanager
def pretend_gpu():
    """Within this block, torch has one CUDA device. Yields its :class:`Gpu`."""
    global gpu
    gpu = Gpu()
    run_backward, really_group = torch.autograd._engine_run_backward, getattr(torch._C, _GROUPING)

    def run_backward_with_calls(*args, **kwargs):
        with _Calls():  # a mode is off while it handles a call, here that of backward()
            return run_backward(*args, **kwargs)

    def group_by_device(lists, with_indices):  # for optimizers; C++ sees only the real device
        groups = really_group(lists, with_indices).items()
        return {(parts[0][0][0].device, dtype): parts for (_, dtype), parts in groups}

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(torch._C, _GROUPING, group_by_device))
        stack.enter_context(mock.patch.multiple(torch.cuda, **_CUDA_MODULE))
        # A CUDA build of torch would ask the real driver for this device's stream.
        stack.enter_context(mock.patch("torch.accelerator.current_accelerator", _ignored))
        stack.enter_context(mock.patch("torch.Generator", _Generator))
        stack.enter_context(
            mock.patch("torch.autograd._engine_run_backward", run_backward_with_calls)
        )
        stack.enter_context(_Operators())
        stack.enter_context(_Calls())
        yield gpu


# Labels


@contextmanager
def _really():
    """Torch as it is, with no pretence."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def _storage(tensor):
    if tensor.layout is torch.strided:
        return tensor.untyped_storage()
    with _really():
        values = tensor._values() if tensor.is_sparse else tensor.detach().values()
        return values.untyped_storage()


def _place(tensor):
    return getattr(_storage(tensor), "place", HOST)


def _label(result, place, only=None):
    """Label each tensor in ``result``, or ``only`` those that have that label now."""
    for storage in map(_storage, _tensors(result)):
        now = getattr(storage, "place", HOST)
        if now != place and only in (None, now):
            storage.place = place
            if place == GPU:
                gpu.allocate(storage)
    return result


def _tensors(*values):
    """The tensors among ``values`` and in their lists and dicts. torch's pytree is far slower."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple, dict)) and value:
            found += _tensors(*(value.values() if isinstance(value, dict) else value))
    return found


def _named_place(device):
    return GPU if isinstance(device, int) or torch.device(device).type == "cuda" else HOST


# Python's calls


class _Calls(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return _attribute(function, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return _to(name, *args, **kwargs)
        place = GPU if GPU in map(_place, _tensors(args, kwargs)) else HOST
        if place == GPU and name in ("numpy", "__array__", "tolist"):
            if name != "tolist" and not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            return function(_Transfer.apply(args[0], HOST), *args[1:], **kwargs)
        if name in ("__repr__", "__format__", "__deepcopy__"):
            with _really():
                return _label(function(*args, **kwargs), place)
        if kwargs.get("device") is not None:
            place, kwargs["device"] = _named_place(kwargs["device"]), "cpu"
            if name in ("as_tensor", "asarray", "tensor"):  # these may share the caller's memory
                return _move(_label(function(*args, **kwargs), HOST, EITHER), place)
            if name.endswith("_like") or name.startswith(
                "new_"
            ):  # only the template's shape counts
                with _really():
                    args = (_label(torch.empty_like(args[0]), place), *args[1:])
        if place == GPU and name == "new_tensor":
            gpu.wait("a copy of Python's numbers to the GPU")
        generator = kwargs.get("generator")
        if generator is not None and _named_place(generator.device) != place:
            raise RuntimeError(f"Expected a generator on {place} in {name}")
        return _label(function(*args, **kwargs), place, EITHER)


def _attribute(getter, tensor):
    on_gpu = {"device": CUDA, "is_cuda": True, "is_cpu": False}
    name = getattr(getter.__self__, "__name__", "")
    return on_gpu[name] if name in on_gpu and _place(tensor) == GPU else getter(tensor)


def _to(name, tensor, *args, copy=False, **kwargs):
    place, dtype, layout = _place(tensor), tensor.dtype, torch.preserve_format
    if name in ("cpu", "cuda"):
        place = _named_place(name)
    elif args and isinstance(args[0], Tensor):
        place, dtype = _place(args[0]), args[0].dtype
    else:
        device, new_dtype, _, new_layout = torch._C._nn._parse_to(*args, **kwargs)
        place = place if device is None else _named_place(device)
        dtype, layout = new_dtype or dtype, new_layout or layout
    return _move(tensor, place).to(dtype, copy=copy, memory_format=layout)


def _move(tensor, place):
    _label(tensor, place, EITHER)
    return tensor if _place(tensor) == place else _Transfer.apply(tensor, place)


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, place):
        gpu.wait("a copy between the host and the GPU")
        context.source = _place(tensor)
        with _really():
            return _label(tensor.detach().clone(), place)

    @staticmethod
    def backward(context, gradient):
        return _move(gradient, context.source), None


# Operators


class _Operators(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or torch wraps each call to hide it from the compiler, which is slow

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            inputs, name = _tensors(args, kwargs), operator.overloadpacket.__name__
            if name == "lift_fresh":  # made from Python's numbers or from NumPy's array
                return _label(args[0], HOST if args[0].dim() else EITHER)
            places = set(map(_place, inputs))
            if GPU not in places:
                return _label(operator(*args, **kwargs), HOST if HOST in places else EITHER)
            if HOST in places:
                _check_devices(operator, name, args, inputs)
            _check_determinism(name, args)
            if _waits(operator, name, args, kwargs):
                gpu.wait(name)
            if gpu.keeps_operators:
                gpu.operators.append((name, inputs))
            run = gpu.capturing.record if gpu.capturing else _run
            out = run(operator, args, kwargs)
            return out if name == "copy_" and _place(args[0]) == HOST else _label(out, GPU)


def _run(operator, args, kwargs):
    return operator(*args, **kwargs)


def _written(operator, args, kwargs):
    """The tensors that an operator changes in place."""
    declared = operator._schema.arguments
    given = {**dict(zip((part.name for part in declared), args, strict=False)), **kwargs}
    return _tensors([given.get(p.name) for p in declared if p.alias_info and p.alias_info.is_write])


def _check_devices(operator, name, args, inputs):
    strays = [tensor for tensor in inputs if _place(tensor) == HOST]
    if name == "copy_":
        gpu.wait("a copy between the host and the GPU")
        return
    if name in _INDEXING and _place(args[0]) == GPU:  # a GPU's table takes the host's indices
        if any(_place(index) == HOST for index in _tensors(args[1])):
            gpu.wait("a copy of an index to the GPU")
        strays = [values for values in _tensors(args[2:]) if _place(values) == HOST]
    if torch.Tag.pointwise in operator.tags or name in _TAKE_HOST_SCALARS:
        is_target = name.endswith("_") and _place(_tensors(args)[0]) == HOST
        strays = [tensor for tensor in strays if tensor.dim() or is_target]
    if strays:
        raise RuntimeError(f"Expected all tensors to be on the same device in {name}")


def _check_determinism(name, args):
    adds_floats = name == "bincount" and len(args) > 1 and args[1] is not None
    adds_floats |= name == "cumsum" and args[0].is_floating_point()
    if adds_floats and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError(f"{name} does not have a deterministic implementation on CUDA")


def _waits(operator, name, args, kwargs):
    if name in _INDEXING:
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    if operator is torch.ops.aten.repeat_interleave.Tensor:
        return kwargs.get("output_size") is None
    return name in _WAITING


# torch.cuda


class _Graph:
    """A CUDA graph: the GPU's operators on fixed memory. It leaves out the host's work."""

    def __init__(self):
        self._steps, self._originals = [], []

    def record(self, operator, args, kwargs):
        self._originals += [
            (t.detach(), t.detach().clone()) for t in _written(operator, args, kwargs)
        ]
        out = operator(*args, **kwargs)
        if not operator.is_view:
            # A replay uses the same memory on the GPU, and the values that the host had now.
            fixed = tree_map_only(
                Tensor,
                lambda t: t.detach().clone() if _place(t) == HOST else t.detach(),
                (args, kwargs),
            )
            self._steps.append((operator, *fixed, [tensor.detach() for tensor in _tensors(out)]))
        return out

    @contextmanager
    def capture(self, **_):
        gpu.capturing = self
        try:
            yield
        finally:
            gpu.capturing = None
            with _really():  # a capture computes nothing, so undo what we have computed
                while self._originals:
                    tensor, original = self._originals.pop()
                    tensor.data.copy_(original)

    def replay(self):
        with _really(), torch.no_grad():
            for operator, args, kwargs, outs in self._steps:
                for out, new in zip(outs, _tensors(operator(*args, **kwargs)), strict=True):
                    if out.layout == torch.strided:  # a sparse tensor only wraps dense ones
                        out.data.copy_(new)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(_named_place(device))

    @property
    def device(self):
        return self._device


def _set_sync_debug_mode(mode):
    gpu.forbids_waits = mode == "error"


def _ignored(*args, **kwargs):
    return None


def _no_block(*args, **kwargs):
    return nullcontext()


def _stream(*args, **kwargs):
    return mock.Mock(spec=["wait_stream"])


_CUDA_MODULE = {
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "mem_get_info": lambda device=None: (gpu.free_bytes, gpu.total_bytes),
    "set_sync_debug_mode": _set_sync_debug_mode,
    "CUDAGraph": _Graph,
    "graph": _Graph.capture,
    "is_current_stream_capturing": lambda: gpu.capturing is not None,
    "is_bf16_supported": lambda *args, **kwargs: True,
    "get_rng_state": lambda device=None: torch.get_rng_state(),  # both sides share one generator
    **dict.fromkeys(["Stream", "current_stream"], _stream),
    **dict.fromkeys(["device", "device_of", "stream"], _no_block),
    **dict.fromkeys(
        ["set_device", "synchronize", "manual_seed", "manual_seed_all", "set_rng_state"], _ignored
    ),
}
