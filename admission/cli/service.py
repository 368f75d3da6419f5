"""`serve`, `status` and `shutdown`."""

import click

from admission.cli.common import as_parent, json_option, note, report
from admission.home import Home
from admission.parent import Parent


@click.command()
def serve() -> None:
    """Run the service in the foreground.

    Other commands start it in the background when they need it.
    """
    import logging

    from admission.server import run

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    run.serve(
        Home(), lambda service: note(f"Serving {service.route.address} as {service.keyring.service_key}")
    )


@click.command()
@json_option
@as_parent
async def status(parent: Parent, as_json: bool) -> None:
    """Show the service's key and address."""
    found = await parent.status()
    lines = {
        "service_key": found.service_key,
        "service": f"version {found.version}, pid {found.pid}, listening on {found.listen}",
        "jobs reach": found.address,
        "problem": found.problem,
        "children": f"{found.unfinished} unfinished",
        "state": str(Home().path),
    }
    report(found, as_json, "\n".join(f"{name:<13}{value}" for name, value in lines.items() if value))


@click.command()
@json_option
def shutdown(as_json: bool) -> None:
    """Stop the service. Children work on until their leases end."""
    from admission import daemon

    stopped = daemon.stop(Home())
    report(
        {"stopped": stopped}, as_json, "The service has stopped." if stopped else "No service was running."
    )
