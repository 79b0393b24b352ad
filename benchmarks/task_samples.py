"""Write the samples of the task benchmark, from a list of sentences or a directory of images."""

import csv
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

DOCUMENTS_PER_QUERY = 8

_FIRST_NAMES = ("Anna", "Kenji", "Maria", "Omar", "Ingrid", "Tunde", "Priya", "Lucas", "Mei")
_LAST_NAMES = ("Weber", "Sato", "Okafor", "Lindqvist", "Haddad", "Moreau", "Kowalski", "Banerjee")
_PLACES = ("Lisbon", "Nairobi", "New Zealand", "Osaka", "the Danube valley", "Quebec", "Cannes")
_ORGANIZATIONS = ("the United Nations", "Oxford University", "the Red Cross", "Siemens", "UNESCO")
_TEMPLATES = (
    "{person} of {organization} said in {place} that it was {sentence}",
    "In {place}, {person} told {organization}: {sentence}",
    "{sentence} That is how {person} described the premiere in {place}.",
)


def write_sentences(sentences: Sequence[str], directory: Path) -> None:
    """Write `sentences` as an unlabelled table."""
    _write_table(directory, ["text"], [[sentence] for sentence in sentences])


def write_entity_sentences(sentences: Sequence[str], directory: Path) -> None:
    """Put `sentences` into templates with random names, places and organizations."""
    generator = np.random.default_rng(len(sentences[0]))
    texts = [
        str(generator.choice(_TEMPLATES)).format(
            person=f"{generator.choice(_FIRST_NAMES)} {generator.choice(_LAST_NAMES)}",
            organization=generator.choice(_ORGANIZATIONS),
            place=generator.choice(_PLACES),
            sentence=sentence,
        )
        for sentence in sentences
    ]
    write_sentences(texts, directory)


def write_queries(sentences: Sequence[str], directory: Path) -> None:
    """Make each group of sentences the documents of a query: the first's longest words."""
    rows = []
    for start in range(0, len(sentences) - DOCUMENTS_PER_QUERY + 1, DOCUMENTS_PER_QUERY):
        query = " ".join(sorted(sentences[start].split(), key=len)[-3:])
        rows += [[query, text] for text in sentences[start : start + DOCUMENTS_PER_QUERY]]
    _write_table(directory, ["query", "document"], rows)


def write_text_lines(sentences: Sequence[str], directory: Path) -> None:
    """Render the first words of each sentence small and noisy, labelled with their text."""
    generator, rows = np.random.default_rng(0), []
    for index, sentence in enumerate(sentences):
        text = " ".join(word for word in sentence.split() if word.isascii() and word.isalpha())
        text = text[:18].strip() or "none"
        font = ImageFont.load_default(int(generator.integers(10, 18)))
        image = Image.new("L", (int(font.getlength(text)) + 8, 22), 230)
        ImageDraw.Draw(image).text((4, 11), text, 30, font, anchor="lm")
        pixels = np.asarray(image) + generator.normal(0, 15, image.size[::-1])
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / f"{index}.png")
        rows.append([f"{index}.png", text])
    _write_table(directory, ["file", "text"], rows)


def copy_images(paths: Sequence[str], directory: Path) -> None:
    """Copy the images at `paths`, without labels."""
    for path in paths:
        shutil.copy(path, directory)


def _write_table(directory: Path, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    with (directory / "samples.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
