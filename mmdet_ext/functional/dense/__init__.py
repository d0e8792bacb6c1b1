"""The mathematics of RetinaNet, FCOS and ATSS, for a whole batch at once.

A head's outputs are one map (B, A * C, H, W) for each level. An assignment (B, P) holds
``IGNORED``, ``NEGATIVE`` or ``FIRST_GT`` plus the index of a box in the batch's list.
"""
