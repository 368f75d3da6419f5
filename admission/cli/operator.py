"""`credential`, `keys`, `backup` and `restore`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from admission.cli.common import as_parent, json_option, note, print_json, report
from admission.cli.display import ago, table
from admission.home import Home
from admission.operator.views import CredentialInfo, KeyInfo
from admission.parent import Parent
from remote_child.protocol.errors import Code, RemoteChildError

if TYPE_CHECKING:
    from admission.operator.backup import Copied


@click.group("credential")
def credential_commands() -> None:
    """Let parents on other machines use this service."""


@credential_commands.command("create")
@click.argument("name")
@click.option("--target", "targets", multiple=True, metavar="TARGET", help="A target that it may use.")
@click.option("--may-invite", is_flag=True, help="Let it invite by hand any job that trusts this service.")
@json_option
@as_parent
async def create(
    parent: Parent, name: str, targets: tuple[str, ...], may_invite: bool, as_json: bool
) -> None:
    """Make a credential for the parent NAME, and print it this once."""
    made = await parent.channel.call(
        "create_credential", CredentialInfo, parent=name, targets=targets, may_invite=may_invite
    )
    report(made, as_json, made.credential or "")
    if not as_json:
        note(f"Give it to {made.parent} as REMOTE_CHILD_CREDENTIAL. It cannot be shown again.")


@credential_commands.command("list")
@json_option
@as_parent
async def list_credentials(parent: Parent, as_json: bool) -> None:
    """List credentials, without their secrets."""
    _show_credentials(await parent.channel.call("list_credentials", list[CredentialInfo]), as_json)


@credential_commands.command("revoke")
@click.argument("name")
@json_option
@as_parent
async def revoke(parent: Parent, name: str, as_json: bool) -> None:
    """Revoke one credential by its id, or all of a parent's.

    Its children go on. `remote-child --parent NAME parent close` stops them.
    """
    _show_credentials(
        await parent.channel.call("revoke_credentials", list[CredentialInfo], name=name), as_json
    )


def _show_credentials(found: list[CredentialInfo], as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    rows = [
        (
            each.id,
            each.parent,
            "revoked" if each.revoked_at else "valid",
            ago(each.created_at),
            ", ".join([*each.targets, *["(may invite)"] * each.may_invite]),
        )
        for each in found
    ]
    click.echo("\n".join(table(("ID", "PARENT", "STATE", "AGE", "TARGETS"), rows)))


@click.group("keys")
def key_commands() -> None:
    """Change the service's keys without stopping children."""


@key_commands.command("list")
@json_option
@as_parent
async def list_keys(parent: Parent, as_json: bool) -> None:
    """List the keys that the service answers to."""
    await _show_keys(parent, as_json, "list_keys")


@key_commands.command("stage")
@json_option
@as_parent
async def stage(parent: Parent, as_json: bool) -> None:
    """Make the next service key, for workflows to trust before it is used."""
    await _show_keys(parent, as_json, "stage_key")
    if not as_json:
        note("Add the staged key to every `trust` list, then run `remote-child keys rotate --service-key`.")


@key_commands.command("rotate")
@click.option("--service-key", is_flag=True, help="Change to the staged service key too.")
@json_option
@as_parent
async def rotate(parent: Parent, service_key: bool, as_json: bool) -> None:
    """Put a new sealing key into invitations from now on."""
    await _show_keys(parent, as_json, "rotate_keys", service_key=service_key)


@key_commands.command("retire")
@click.option("--force", is_flag=True, help="Cut off the children that still use them.")
@json_option
@as_parent
async def retire(parent: Parent, force: bool, as_json: bool) -> None:
    """Destroy the old keys, once no child uses them."""
    await _show_keys(parent, as_json, "retire_keys", force=force)


async def _show_keys(parent: Parent, as_json: bool, call: str, **arguments: Any) -> None:
    found = await parent.channel.call(call, list[KeyInfo], **arguments)
    if as_json:
        print_json(found)
        return
    rows = [
        (each.status, each.service_key, each.sealing_key_id, ago(each.made_at), str(each.dependants or ""))
        for each in found
    ]
    click.echo("\n".join(table(("STATUS", "SERVICE KEY", "SEALING KEY", "AGE", "NEEDED BY"), rows)))


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@json_option
def backup(folder: Path, as_json: bool) -> int:
    """Copy the store and its artifacts to a new FOLDER.

    The service can keep running. The copy holds the service's keys, so guard it.
    """
    from admission.operator.backup import back_up

    return _tell(back_up(_home_on_sqlite("pg_dump"), folder.absolute()), as_json, "Backed up to")


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@json_option
def restore(folder: Path, as_json: bool) -> int:
    """Fill a new state folder from the backup in FOLDER.

    Children that were unfinished at the backup are stopped.
    """
    from admission.operator import backup

    return _tell(backup.restore(folder.absolute(), _home_on_sqlite("pg_restore")), as_json, "Restored to")


def _home_on_sqlite(instead: str) -> Home:
    from admission.config import RELAY_TOKEN, load_config

    home = Home()
    if load_config(home.config, {**os.environ, RELAY_TOKEN: "unused"}).database:
        raise RemoteChildError(Code.INVALID, f"This service keeps everything in PostgreSQL. Use {instead}.")
    return home


def _tell(copied: "Copied", as_json: bool, done: str) -> int:
    stopped = f" Unfinished children stopped: {copied.stopped:,}." * bool(copied.stopped)
    report(copied, as_json, f"{done} {copied.folder}. Artifacts: {copied.artifacts:,}.{stopped}")
    for digest in copied.missing:
        note(f"The artifact {digest} was missing or damaged, and is left out. Look in an earlier backup.")
    return int(bool(copied.missing))
