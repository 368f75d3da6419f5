"""What the service decides. A rule is a plain function of a transaction and a request.

A rule that raises changes nothing. Steps that rules share change a child's record in memory, and the
rule that called them ends with `lifecycle.save`.
"""
