"""CentripetalNet's head and detector.

Start at ``head.py``. Its layers are in ``layers.py`` and ``adaption.py``, and ``outputs.py`` runs
them. ``losses.py`` trains them. ``decoding.py`` makes boxes of corners, by a rule from
``grouping.py``. A level is one of the maps that the head reads: one for each hourglass stack.
"""
