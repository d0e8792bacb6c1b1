"""Speed and memory beside stock mmdet. Run a module from the repository's root with ``-m``."""
