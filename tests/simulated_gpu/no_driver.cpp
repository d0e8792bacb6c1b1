// torch's autograd engine asks CUDA's driver about devices and streams. These answer in its place.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <new>

namespace {

const c10::Device kOnlyDevice(c10::kCUDA, 0);

struct OneStreamGuard : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return kOnlyDevice; }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, kOnlyDevice);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
};

struct ReadyHooks : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

}  // namespace

extern "C" void replace_driver() {
  c10::impl::registerDeviceGuard(c10::kCUDA, new OneStreamGuard);
  // torch has no setter for its hooks, so ours are built where its own lie.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) ReadyHooks;
}
