_base_ = "stock.py"

custom_imports = dict(imports=["mmdet_ext"])
