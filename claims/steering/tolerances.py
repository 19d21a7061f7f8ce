"""How far one flipped outcome can move a `quick` steering value.

Rounding differs between processors, and now and then tips a near tie in greedy decoding or a top 10. A guard
must not count that, so these are the claims' least tolerances.
"""

BEST_TEMPLATE = 0.11  # One of a template's 10 test inputs.
ONE_TASK = 0.04  # One of a task's 30, and what that does to a correlation or share over tasks.
ALL_TASKS = 0.012  # One of 360, which may also change the layer or strength that is chosen.
