"""vLLM's second model runner wants Triton to list a CPU backend. With this placeholder, Triton's interpreter serves."""

from types import SimpleNamespace

from triton.backends import backends

backends["cpu"] = SimpleNamespace(driver=SimpleNamespace(is_active=lambda: False), compiler=None)
