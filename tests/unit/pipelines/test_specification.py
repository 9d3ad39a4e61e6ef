import pytest

from muster.errors import InvalidInput
from muster.pipelines.specification import resolve

TRAIN = "$(MUSTER_INPUT_TRAIN_DATASET_DIR)"
OPTIONAL = "{if: {cond: {isPresent: batch_size}, then: [--batch-size, {inputValue: batch_size}]}}"


def component(args):
    return f"""
inputs: [{{name: batch_size, type: Integer}}, {{name: rate, type: Float, default: 1e-3}}]
implementation: {{container: {{image: theirs, command: [train], args: [{args}]}}}}
"""


@pytest.mark.parametrize(
    ("args", "parameters", "words"),
    [
        ("010, no, 1e-3, ''", {}, ["010", "no", "1e-3", ""]),
        (OPTIONAL, {"batch_size": 32}, ["--batch-size", "32"]),
        (OPTIONAL, {"batch_size": 32.0}, ["--batch-size", "32"]),
        (OPTIONAL, {"batch_size": 0}, ["--batch-size", "0"]),
        (OPTIONAL, {"batch_size": None}, []),
        (OPTIONAL, {}, []),
        ("{inputValue: rate}", {}, ["1e-3"]),
        ("{inputValue: rate}", {"rate": 2.0}, ["2.0"]),
        ("{inputValue: k}", {"k": {"a": [True]}}, ['{"a": [true]}']),
        ("{inputValue: k}", {"k": "$(HOME) $$"}, ["$$(HOME) $$$"]),
        ("{if: {cond: {inputValue: k}, then: a, else: [b]}}", {"k": False}, ["b"]),
        ("{if: {cond: true, then: a}}", {}, ["a"]),
        (
            "{if: {cond: {isPresent: k}, then: [{inputPath: k}]}}",
            {"k": "train_dataset_dir"},
            [TRAIN],
        ),
        ("{concat: [--data=, {inputPath: train_dataset_dir}]}", {}, [f"--data={TRAIN}"]),
        ("{concat: [$, {inputValue: k}]}", {"k": "(HOME)"}, ["$$(HOME)"]),
        ("{outputPath: k}", {"k": "model_dir"}, ["$(MUSTER_OUTPUT_MODEL_DIR)/model"]),
    ],
)
def test_placeholders_become_text_as_kfp_would_make_it(args, parameters, words):
    program = resolve(component(args), parameters)
    assert (program.command, program.unused) == (["train", *words], [])


@pytest.mark.parametrize(
    ("text", "parameters", "said"),
    [
        (component("{inputValue: epochs}"), {}, "needs epochs\n  fix: add epochs"),
        (component("{inputValue: epochs}"), {"epocs": 1}, "rename epocs to epochs"),
        (component("{outputPath: out}"), {"out_path": "model_dir"}, "rename out_path to out"),
        (component("{inputPath: k}"), {"k": "/etc"}, 'k is an inputPath, so not "/etc"'),
        (component("{inputPath: k}"), {"k": ["model_dir"]}, "k is an inputPath"),
        (component("{outputPath: k}"), {"k": "train_dataset_dir"}, 'set it to "model_dir"'),
        (component("{inputUri: k}"), {"k": 1}, '{"inputUri": "k"} is not a placeholder'),
        (component("{if: {then: [a]}}"), {}, "is not a placeholder"),
        (component("&a [*a]"), {}, "not valid YAML"),
        ("name: a\nb: [", {}, "line 2 is not valid YAML"),
        ("implementation: {graph: {}}", {}, "no implementation.container.command"),
        ("implementation: {container: {command: ls}}", {}, "command is not a list"),
        ("implementation: {container: {command: [{if: {cond: no}}]}}", {}, "command is empty"),
    ],
)
def test_what_cannot_be_filled_in_is_refused_and_never_dropped(text, parameters, said):
    with pytest.raises(InvalidInput) as refusal:
        resolve(text, parameters)
    assert said in str(refusal.value)


def test_the_image_is_the_specifications_own_and_only_named_paths_are_wanted():
    program = resolve(component("{inputPath: k}"), {"k": "validation_dataset_dir", "extra": 1})
    assert (program.image, program.paths) == ("theirs", {"validation_dataset_dir"})
    assert program.unused == ["extra"]
