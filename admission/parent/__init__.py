"""The client that a person's commands and an agent's code use to control children."""

from admission.parent.child import Child
from admission.parent.parent import Parent

__all__ = ["Child", "Parent"]
