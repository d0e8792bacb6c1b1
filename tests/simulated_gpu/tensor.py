"""A tensor that says it is on ``cuda:0``, and keeps its values in one on the CPU."""

import torch

CUDA = torch.device("cuda", 0)


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_host):
        with torch.inference_mode(on_host.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls,
                on_host.shape,
                on_host.stride(),
                on_host.storage_offset(),
                dtype=on_host.dtype,
                device=CUDA,
            )
        tensor.on_host = on_host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError(f"{func} got a tensor of the simulated GPU, outside simulate_gpu().")

    def __repr__(self):
        return f"DeviceTensor({tuple(self.shape)}, {self.dtype})"

    def __format__(self, spec):
        return format(self.item(), spec) if self.ndim == 0 else repr(self)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        if isinstance(self, torch.nn.Parameter):
            copy = torch.nn.Parameter(copy, self.requires_grad)
        memo[id(self)] = copy
        return copy

    def data_ptr(self):
        return self.on_host.data_ptr()

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        return self.detach().cpu().numpy()

    def follow_layout(self):
        """Take the shape and strides that an operator such as ``unsqueeze_`` gave the values."""
        values = self.on_host
        if self.shape == values.shape and self.stride() == values.stride():
            return
        with torch._C._DisableTorchDispatch(), torch._C._PreserveDispatchKeyGuard():
            torch._C._set_meta_in_tls_dispatch_include(True)
            self.set_(
                self.untyped_storage(), values.storage_offset(), values.shape, values.stride()
            )


def is_on_device(value):
    return isinstance(value, DeviceTensor)


def unwrap(value):
    """A device tensor's values on the CPU; anything else as it is."""
    return value.on_host if is_on_device(value) else value
