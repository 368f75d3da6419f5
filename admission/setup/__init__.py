"""Making a repository ready for `spawn`, and checking that it is.

initializing  what `init` does to a clone
template      the workflow that it writes
vendoring     the copy of the action that goes beside it
workflow      a workflow as someone may have edited it: its keys and its steps
mistakes      what would keep such a workflow from giving a child
checks        all that `doctor` looks at
"""
