"""The parent side: invite jobs, admit them and control them as children."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from admission.parent import Child, Parent
    from remote_child.protocol.errors import Code, RemoteChildError

__all__ = ["Child", "Code", "Parent", "RemoteChildError"]


def __getattr__(name: str) -> object:
    # Lazily, so that the service and each command load only what they use.
    if name in ("Child", "Parent"):
        from admission import parent

        return getattr(parent, name)
    if name in ("Code", "RemoteChildError"):
        from remote_child.protocol import errors

        return getattr(errors, name)
    raise AttributeError(f"module 'admission' has no attribute {name!r}")
