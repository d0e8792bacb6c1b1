# The first line is the whole integration. The others allow several processes on a CPU, and stop
# a run whose loss is NaN.
custom_imports = dict(imports=["mmdet_ext"])
runner_type = "AnyDeviceRunner"
custom_hooks = [dict(type="FiniteLossHook")]
