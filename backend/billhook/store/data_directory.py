"""The data directory, which holds all of a server's state, and its token files."""

import os
import secrets
import tempfile
from pathlib import Path

import platformdirs

from billhook.errors import UserError


def prepare_data_directory(path: Path | None) -> Path:
    """Create `path`, or the user's default data directory, with mode 0700, and return it."""
    path = (path or platformdirs.user_data_path("billhook")).absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot use {path} as the data directory: {error.strerror}.") from error
    return path


def load_token(
    data_directory: Path, file_name: str = "token", variable: str = "BILLHOOK_TOKEN"
) -> str:
    """Return the environment `variable` if set, else the token in `file_name`, generated once."""
    if token := os.environ.get(variable, "").strip():
        return token
    path = data_directory / file_name
    if not path.exists():
        # A temporary file has mode 0600, and the rename is atomic.
        with tempfile.NamedTemporaryFile("w", dir=data_directory, delete=False) as stream:
            stream.write(secrets.token_urlsafe(32))
            stream.flush()
            os.fsync(stream.fileno())
        Path(stream.name).replace(path)
    if token := path.read_text(encoding="utf-8").strip():
        return token
    raise UserError(f"The token file {path} is empty. Delete it to generate a new token.")
