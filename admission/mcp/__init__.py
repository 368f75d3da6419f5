"""`remote-child mcp`: one tool that makes a model a parent.

A result is built only from this package's own sentences, from names and numbers, and from `quoted` text.
The service's prose (`detail`, `evidence`, the audit, most errors) names hosts and runs, and is never used.
"""
