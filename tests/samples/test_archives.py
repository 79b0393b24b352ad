import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from billhook.errors import LimitError, UserError
from billhook.evaluation.dataset_validation import validate_samples
from billhook.samples import archives
from billhook.samples.loading import open_dataset
from billhook.schemas.sample_settings import SampleSettings
from tests.samples.models import (
    build_colour_model,
    build_sentiment_model,
    build_vector_model,
    generate_vectors,
    write_colours,
    write_tokenizer,
)


def write_archive(path, contents):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, content in contents.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


@pytest.mark.parametrize("archive", ["a.zip", "a.tgz"])
class TestArchives:
    @pytest.mark.parametrize("name", ["../x.npy", "/x.npy", "a/../../x.npy", "..\\x.npy"])
    def test_members_cannot_point_outside(self, archive, name, tmp_path):
        with pytest.raises(UserError, match="outside the archive's root"):
            archives.collect_entries(
                [write_archive(tmp_path / archive, {name: b"x"})], archives.EntryStore()
            )

    def test_unpacked_size_is_limited(self, archive, tmp_path, monkeypatch):
        monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1500)
        path = write_archive(tmp_path / archive, {"a": bytes(1000), "b": bytes(1000)})
        with pytest.raises(LimitError, match="unpacks to"):
            archives.collect_entries([path], archives.EntryStore())

    def test_file_count_is_limited(self, archive, tmp_path, monkeypatch):
        monkeypatch.setattr(archives, "MAX_FILES", 2)
        with pytest.raises(LimitError, match="files"):
            archives.collect_entries(
                [write_archive(tmp_path / archive, dict.fromkeys("abc", b""))],
                archives.EntryStore(),
            )


def test_links_in_a_tarball_are_rejected(tmp_path):
    np.save(tmp_path / "private.npy", np.ones((2, 4)))
    (tmp_path / "link.npy").symlink_to(tmp_path / "private.npy")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "link.npy", "x.npy")
    with pytest.raises(UserError, match="holds a link"):
        open_dataset(tmp_path / "a.tar", build_vector_model().load())


def write_arrays(directory):
    np.savez(directory / "a.npz", **generate_vectors(4))
    np.savez_compressed(directory / "b.npz", **generate_vectors(4))
    return build_vector_model(), SampleSettings()


def write_images(directory):
    write_colours(directory, count=1)
    (directory / "labels.csv").write_text("file,label\nred0.png,2\nblue0.png,0\ngreen0.png,1\n")
    (directory / "preprocessor_config.json").write_text(
        '{"size": 8, "image_mean": 0.5, "image_std": 2}'
    )
    return build_colour_model(), SampleSettings()


def write_sentences(directory):
    (write_tokenizer(directory) / "a.csv").write_text('text,label\n"good , film",1\nbad,0\n')
    return build_sentiment_model(), SampleSettings()


def mutate_bytes(content, rng):
    start = rng.integers(len(content))
    end = start + rng.integers(1, 5)
    middle = [
        b"",
        rng.bytes(end - start),
        bytes(rng.choice(list(b'0919-"[, \n'), end - start).tolist()),
    ]
    return (
        content[:start]
        if rng.random() < 0.1
        else content[:start] + middle[rng.integers(3)] + content[end:]
    )


@pytest.mark.parametrize("packing", [None, "zip", "gztar", "tar"])
@pytest.mark.parametrize("write", [write_arrays, write_images, write_sentences])
def test_corrupt_files_give_a_result_or_a_clear_error(write, packing, tmp_path):
    (path := tmp_path / "samples").mkdir()
    builder, settings = write(path)
    if packing:
        path = tmp_path / shutil.make_archive(tmp_path / "packed", packing, path)
    targets = [path] if packing else sorted(file for file in path.rglob("*") if file.is_file())
    model, rng, rejection_count = builder.load(), np.random.default_rng(0), 0
    validate_samples(model, open_dataset(path, model, settings))
    for _ in range(60):
        target = targets[rng.integers(len(targets))]
        content = target.read_bytes()
        target.write_bytes(mutate_bytes(content, rng))
        try:
            validate_samples(model, open_dataset(path, model, settings))
        except UserError:
            rejection_count += 1
        target.write_bytes(content)
    assert rejection_count > 5


def test_a_corrupt_byte_in_an_uncompressed_npz_fails_its_checksum(tmp_path):
    np.savez(tmp_path / "a.npz", **generate_vectors(100))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[content.index(generate_vectors(100)["x"][50].tobytes())] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(UserError, match="Bad CRC-32"):
        open_dataset(tmp_path / "a.npz", build_vector_model().load())
