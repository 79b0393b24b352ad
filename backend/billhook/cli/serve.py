"""`billhook serve`: the web UI and the REST API."""

import contextlib
import gc
import threading
import webbrowser
from pathlib import Path
from urllib.parse import quote

import click

from billhook.errors import UserError
from billhook.limits import GIB
from billhook.store.limits import ServerLimits

POSITIVE_FLOAT = click.FloatRange(0, 1e9, min_open=True)


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=5543, show_default=True, type=click.IntRange(0, 65535))
@click.option(
    "--home",
    "data_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for projects, files and the token.  [default: your user data directory]",
)
@click.option("--no-browser", is_flag=True, help="Do not open the web UI.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another name of this server.")
@click.option("--cluster", metavar="ADDRESS", help="Run jobs on this Dask scheduler's workers.")
@click.option(
    "--job-seconds",
    type=POSITIVE_FLOAT,
    metavar="SECONDS",
    default=ServerLimits.job_seconds,
    show_default=True,
    help="A job's time limit.",
)
@click.option(
    "--job-memory",
    type=POSITIVE_FLOAT,
    metavar="GIB",
    help="A job's memory limit.  [default: 80% of the machine's or the container's]",
)
def command(
    host: str,
    port: int,
    data_directory: Path | None,
    no_browser: bool,
    allow_host: tuple[str, ...],
    cluster: str | None,
    job_seconds: float,
    job_memory: float | None,
) -> None:
    """Start the workbench: the web UI and the REST API."""
    from billhook.api.app import create_app
    from billhook.api.context import Server
    from billhook.api.credentials import Credentials
    from billhook.jobs.scheduler import Scheduler
    from billhook.store.data_directory import load_token, prepare_data_directory
    from billhook.store.store import Store
    from billhook.web.server import HttpServer

    limits = ServerLimits(
        job_seconds=job_seconds, job_memory_bytes=int(job_memory * GIB) if job_memory else None
    )
    data_directory = prepare_data_directory(data_directory)
    with contextlib.closing(Store(data_directory)) as store:
        pool = None
        if cluster:
            try:
                from billhook.jobs.cluster import Cluster
            except ImportError as error:
                raise UserError("--cluster needs Dask: install billhook[cluster].") from error
            pool = Cluster(cluster, store.files)
        credentials = Credentials(load_token(data_directory), store)
        scheduler = Scheduler(store, limits, pool)
        app = create_app(Server(store, scheduler, limits, credentials), (host, *allow_host))
        http = HttpServer(app, host, port)
        gc.freeze()  # A full collection of the imports' objects would stall every request.
        scheduler.start()
        click.echo(f"Billhook keeps its projects in {data_directory}")
        click.echo(f"Open {http.url}/?token={quote(credentials.token, safe='')}")
        if not no_browser:
            link = f"{http.url}/?token={credentials.create_launch_ticket()}"
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        http.run(on_stop=scheduler.stop)
