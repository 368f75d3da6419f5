"""The client that a person's commands and an agent's code use to control children."""

from admission.parent.parent import Parent
from remote_child.client.child import Child

__all__ = ["Child", "Parent"]
