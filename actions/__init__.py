"""What action.yml runs.

start.sh finds a Python, and `install` sets the worker up. With `run`, the step then becomes `supervise`.
With none it becomes `gate`, which leaves `holder` running until the finish step, `report`, calls it.
"""
