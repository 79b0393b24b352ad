import stat
import zipfile

import pytest

from billhook.errors import LimitError
from billhook.store.files import FileStore
from billhook.store.limits import ServerLimits
from billhook.store.zip_extraction import extract_zip


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        (ServerLimits(upload_bytes=10**5), "once extracted"),
        (ServerLimits(upload_files=2), "3 files"),
    ],
)
def test_limits_apply_before_anything_is_extracted(tmp_path, limits, cause):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "abc":
            archive.writestr(name, bytes(10**6))
    with pytest.raises(LimitError, match=cause), extract_zip(path, FileStore(tmp_path), limits):
        pass


def test_a_link_becomes_a_regular_file(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr(link, str(path))
    with extract_zip(path, FileStore(tmp_path), ServerLimits()) as directory:
        assert not (directory / "link").is_symlink()
