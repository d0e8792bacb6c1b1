"""RetinaNet's, FCOS's and ATSS's heads over ``mmdet_ext.functional.dense``."""
