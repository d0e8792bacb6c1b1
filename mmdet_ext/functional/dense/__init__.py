"""The core of RetinaNet, FCOS and ATSS.

Priors run level by level, row by row, cell by cell. An ``owner`` (B, P) holds for each prior of
each image -1 if it is ignored, 0 if it is background, and g + 1 if it is positive for box g of the
batch's list.
"""
