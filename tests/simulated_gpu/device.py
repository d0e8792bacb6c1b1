"""Running torch's operators for the simulated GPU: its rules, and its counts."""

from collections import Counter
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tests.simulated_gpu.tensor import DeviceTensor, is_on_device, unwrap

# How often CUDA's version of an operator reads a value back, mostly the size of its result.
WAITS = dict(
    _local_scalar_dense=1,
    _unique2=1,
    bincount=2,
    equal=1,
    masked_select=1,
    nms=1,
    nonzero=1,
    repeat_interleave=2,  # none if it is told its output_size
    unique_consecutive=1,
    unique_dim=1,
)
WITHOUT_KERNEL = {
    "_local_scalar_dense",
    "_unsafe_view",
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
TAKES_HOST_SCALARS = INDEXING | {"fill_", "index_fill_", "masked_fill", "masked_fill_"}
# Most CPUs are very slow at these in half precision, so they run in fp32 and are rounded.
SLOW_IN_HALF = {"addmm", "baddbmm", "bmm", "convolution", "convolution_backward", "mm"}


class Counts(NamedTuple):
    calls: int  # of operators on the device, without views; each launches a kernel or a few
    waits: int  # reads by the host, which wait for all that the device was given
    uploads: int  # copies to the device
    host_calls: int  # of operators on the CPU's own tensors, without views


class SimulatedGPU(TorchDispatchMode):
    """Sees every operator below autograd and autocast.

    Attributes:
        has_fp64: If False, float64 is refused, as on Apple's MPS.
        operators: Those that have run on the device.
    """

    def __init__(self):
        super().__init__()
        self.has_fp64 = True
        self.operators = set()
        self.tally = Counter()

    def count(self, work):
        """The ``Counts`` of one call of ``work``."""
        self.tally.clear()
        work()
        return Counts._make(self.tally[name] for name in Counts._fields)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = func.overloadpacket.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        from_device = any(map(is_on_device, tensors))
        to_device = from_device
        if kwargs.get("device") is not None:
            to_device = torch.device(kwargs["device"]).type == "cuda"
        if not from_device and not to_device:
            self.tally["host_calls"] += _has_kernel(func)
            return func(*args, **kwargs)
        if _is_composite(func):  # in inference mode, these arrive whole
            with self:
                return func.decompose(*args, **kwargs)

        if name == "copy_":
            to_device = is_on_device(args[0])
            from_device = is_on_device(args[1])
        if name in ("copy_", "_to_copy") and from_device != to_device:
            self._count_transfer(args[1] if name == "copy_" else args[0], name, to_device)
        else:
            if from_device:
                _refuse_mixed_devices(func, args, tensors)
            self._count_operator(func, args, kwargs)

        if kwargs.get("device") is not None:
            kwargs["device"] = torch.device("cpu")
        result = _compute(func, tree_map(unwrap, args), tree_map(unwrap, kwargs))
        if not to_device:
            return result
        written = {id(unwrap(t)): t for t in tensors} if func._schema.is_mutable else {}
        return tree_map_only(torch.Tensor, lambda values: self._wrap(values, written), result)

    def _count_transfer(self, source, name, to_device):
        if not source.numel():
            return
        if not to_device:
            self.tally["waits"] += 1
        elif name == "copy_" and source.ndim == 0:  # CUDA fills with the number
            self.tally["calls"] += 1
        else:
            self.tally["uploads"] += 1

    def _count_operator(self, func, args, kwargs):
        name = func.overloadpacket.__name__
        if kwargs.get("output_size") is None:
            self.tally["waits"] += WAITS.get(name, 0)
        if _has_kernel(func):
            self.tally["calls"] += 1
            self.operators.add(func)
        if name in INDEXING:
            indices = [index for index in args[1] if index is not None]
            self.tally["uploads"] += sum(not is_on_device(index) for index in indices)
            # A mask is turned into indices, unless one number is written under it.
            is_fill = name != "index" and len(indices) == 1 and not is_on_device(args[2])
            if not is_fill:
                masks = [index for index in indices if index.dtype == torch.bool]
                self.tally["waits"] += sum(map(is_on_device, masks))

    def _wrap(self, values, written):
        if values.dtype == torch.float64 and not self.has_fp64:
            raise TypeError("This device has no float64.")
        tensor = written.get(id(values))
        if tensor is None:
            return DeviceTensor(values)
        if is_on_device(tensor):
            tensor.follow_layout()
        return tensor


def _has_kernel(func):
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    return not is_view and func.overloadpacket.__name__ not in WITHOUT_KERNEL


def _is_composite(func):
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd")


def _refuse_mixed_devices(func, args, tensors):
    """CUDA takes from the host only indices, and single numbers in elementwise operators."""
    name = func.overloadpacket.__name__
    strays = [tensor for tensor in tensors if not is_on_device(tensor)]
    if name in INDEXING and is_on_device(args[0]):
        strays = [tensor for tensor in strays if not any(tensor is index for index in args[1])]
    is_elementwise = torch.Tag.pointwise in func.tags or name.startswith("_foreach")
    if is_elementwise or name in TAKES_HOST_SCALARS:
        output = args[0] if name.endswith("_") else None
        strays = [tensor for tensor in strays if tensor.ndim or tensor is output]
    if strays:
        raise RuntimeError(f"Expected all tensors of {func} on one device, but got cuda:0 and cpu.")


def _compute(func, args, kwargs):
    name = func.overloadpacket.__name__
    if name not in SLOW_IN_HALF or args[0].itemsize != 2:
        return func(*args, **kwargs)
    result = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(args[0].dtype), result)
