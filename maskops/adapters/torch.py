"""Import this before `torch.export.load`, to register the ops that a saved program holds."""

from maskops.adapters import _torch_compile  # noqa: F401
