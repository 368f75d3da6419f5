"""GitHub, reached as `gh` users expect.

    remotes   which repository a folder or a piece of text means
    login     the address of a host's API, and the token that is for it
    client    the REST calls

Each takes the caller's environment as an argument, so that a service can act with a login newer than itself.
"""

WORKFLOW = "remote-child.yml"
WORKFLOWS = ".github/workflows/"
