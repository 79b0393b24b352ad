"""Extract a client's zip file within the server's limits."""

import contextlib
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from billhook.errors import UserError
from billhook.limits import require_within
from billhook.store.files import FileStore, create_file
from billhook.store.limits import ServerLimits

_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
)


@contextlib.contextmanager
def extract_zip(path: Path, files: FileStore, limits: ServerLimits) -> Iterator[Path]:
    """Yield a temporary directory with the members. Symbolic links become regular files."""
    with files.create_temporary_directory() as directory:
        try:
            with zipfile.ZipFile(path) as archive:
                members = [info for info in archive.infolist() if not info.filename.endswith("/")]
                size = sum(member.file_size for member in members)  # zipfile reads no more.
                require_within(len(members), limits.upload_files, path.name, "files")
                require_within(size, limits.upload_bytes, path.name, "bytes once extracted")
                files.check_free_space(size)
                for member in members:
                    target = create_file(directory, member.filename)
                    with archive.open(member) as source, target.open("wb") as stream:
                        shutil.copyfileobj(source, stream, 1 << 20)
        except UserError:
            raise
        except _CORRUPTION_ERRORS as error:
            raise UserError(f"{path.name} is not a valid zip file: {error}") from error
        yield directory
