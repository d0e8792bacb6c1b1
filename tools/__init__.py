"""Commands that must run where mmdet does not import yet. Installed as ``mmdet_ext_tools``."""
