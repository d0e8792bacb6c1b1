"""Whether ``torch.compile`` is tracing the current call."""

import torch

is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling  # < 2.3
