"""Load the tokenizer for text samples, from their companion files or from the Hugging Face Hub."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tokenizers import BertWordPieceTokenizer, Tokenizer

from billhook.errors import FieldError, UserError
from billhook.graph.hub import translate_hub_errors
from billhook.samples.archives import FileEntry, find_entry, make_file_entry

TOKENIZER_FILE = "tokenizer.json"
_BERT_FILES = ("vocab.txt", "tokenizer_config.json")


def load_tokenizer(repository: str | None, entries: Sequence[FileEntry]) -> tuple[Tokenizer, str]:
    """Return the tokenizer of `repository`, or else the one among `entries`, and its origin."""
    if repository:
        try:
            return _parse_tokenizer(_download_file(repository, TOKENIZER_FILE)), repository
        except UserError:
            with suppress(UserError):
                files = (_download_file(repository, name) for name in _BERT_FILES)
                return _build_bert_tokenizer(*files), repository
            raise
    if entry := find_entry(entries, TOKENIZER_FILE):
        return _parse_tokenizer(entry), entry.name
    vocabulary, config = (find_entry(entries, name) for name in _BERT_FILES)
    if vocabulary and config:
        return _build_bert_tokenizer(vocabulary, config), vocabulary.name
    raise FieldError(
        "tokenizer",
        f"Text needs the model's tokenizer. Add its {TOKENIZER_FILE} to the samples, or give its "
        "Hugging Face name.",
    )


def _parse_tokenizer(entry: FileEntry) -> Tokenizer:
    try:
        return Tokenizer.from_buffer(entry.read().removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise UserError(f"{entry.name} is not a valid tokenizer: {error}") from error


def _build_bert_tokenizer(vocabulary: FileEntry, config: FileEntry) -> Tokenizer:
    """Many widely used BERT models were published before the tokenizer.json format."""
    words = [word.rstrip("\r") for word in vocabulary.read_text().split("\n")]
    if not {"[CLS]", "[SEP]", "[UNK]"} <= set(words):
        raise UserError(f"{vocabulary.name} lacks [CLS], [SEP] or [UNK], so it is not BERT's.")
    tokenizer = BertWordPieceTokenizer(
        {word: index for index, word in enumerate(words)},
        lowercase=bool(config.read_json().get("do_lower_case", True)),
    )
    return Tokenizer.from_str(tokenizer.to_str())


def _download_file(repository: str, name: str) -> FileEntry:
    with translate_hub_errors(f"{repository}/{name}"):
        from huggingface_hub import hf_hub_download

        return make_file_entry(name, Path(hf_hub_download(repository, name)))
