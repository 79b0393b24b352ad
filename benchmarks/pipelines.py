"""Compare the pipelines with transformers' own on pretrained models, in answers and in time.

python -m benchmarks.pipelines DATA_DIRECTORY

The directory is the one that benchmarks/models.py describes. Each input is one call.
"""

import csv
import sys
import time
from pathlib import Path

import transformers

from benchmarks.models import SST2_REPOSITORY
from billhook.runtime import Pipeline

INPUT_COUNT = 40
NAMES = ("Angela Merkel", "Wolfgang Schmidt", "Toyota", "the United Nations", "Kuala Lumpur")


def read_classification(output):
    return output.labels, output.scores


def read_entities(output):
    [entities] = output.predictions
    return [(x.entity, x.start, x.end) for x in entities], [x.score for x in entities]


def read_reference(results):
    if results and "label" in results[0]:
        return [results[0]["label"]], [results[0]["score"]]
    return [(x["entity_group"], x["start"], x["end"]) for x in results], [
        x["score"] for x in results
    ]


def time_calls(function, inputs):
    function(inputs[0])
    start = time.perf_counter()
    results = [function(item) for item in inputs]
    return results, 1000 * (time.perf_counter() - start) / len(inputs)


def compare_pipelines(task, repository, inputs, read_output, **options):
    reference = transformers.pipeline(task.replace("_", "-"), repository, **options)
    outputs, ms = time_calls(Pipeline.create(task, f"hf://{repository}"), inputs)
    reference_outputs, reference_ms = time_calls(reference, inputs)
    pairs = list(
        zip(map(read_output, outputs), map(read_reference, reference_outputs), strict=True)
    )
    equal = [(actual[1], expected[1]) for actual, expected in pairs if actual[0] == expected[0]]
    difference = max(abs(a - b) for scores in equal for a, b in zip(*scores, strict=True))
    print(
        f"{task:22} {len(equal)}/{len(inputs)} equal, scores within {difference:.1g}, "
        f"{ms:.1f} ms against {reference_ms:.1f} ms"
    )


def main(data_directory: Path) -> None:
    with (data_directory / "sst2/evaluation.tsv").open() as file:
        texts = [row["sentence"] for row in csv.DictReader(file, delimiter="\t")][:INPUT_COUNT]
    with_names = [
        f"{NAMES[index % 5]} told {NAMES[index // 5 % 5]} that {text}"
        for index, text in enumerate(texts)
    ]
    images = sorted(map(str, (data_directory / "photos/evaluation").glob("*.jpg")))[:INPUT_COUNT]
    compare_pipelines("text_classification", SST2_REPOSITORY, texts, read_classification)
    compare_pipelines(
        "ner", "dslim/bert-base-NER", with_names, read_entities, aggregation_strategy="first"
    )
    compare_pipelines("image_classification", "microsoft/resnet-50", images, read_classification)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
