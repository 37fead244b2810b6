import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage import InputError
from moorage._util.documents import MAX_DEPTH, Lines, parse_documents

NAMES = st.text("abcxyz-_ :#é", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=10,
)


def refusal(text, file="in.yaml"):
    with pytest.raises(InputError) as caught:
        parse_documents(text, file)
    assert caught.value.file == file
    return caught.value


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(NAMES, VALUES, max_size=4))
def test_json_and_both_yaml_styles_give_back_what_was_written(document):
    for text in (json.dumps(document), yaml.safe_dump(document), yaml.safe_dump(document, default_flow_style=True)):
        assert parse_documents(text) == [document]


@pytest.mark.parametrize(
    "text", ["on", "no", "y", "010", "0x1f", "1e3", "1_000", "12:30", "2024-01-02", "=", "9" * 5000]
)
def test_doubtful_scalars_stay_text(text):
    assert parse_documents(f"key: {text}") == [{"key": text}]


def test_plain_scalars_are_typed_but_keys_and_quoted_ones_are_not():
    text = "a: [true, False, ~, -3, 0, 0.50, 1.5e3, '7', !!str 8, !!int '9']\n1: x\ntrue: y"
    expected = {"a": [True, False, None, -3, 0, 0.5, 1500.0, "7", "8", 9], "1": "x", "true": "y"}
    assert json.dumps(parse_documents(text)) == json.dumps([expected])


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later():
    [document] = parse_documents("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}")
    assert document["c"] == {"x": 3, "y": 1, "z": 2}


@pytest.mark.parametrize("text", ["---\na: 1\n---\n# nothing\n---\nb: 2\n---\n", '{"a": 1}\n{"b": 2}\n'])
def test_several_documents(text):
    assert parse_documents(text) == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a: 1\nb: 2\na: 3", 3, "'a' appears twice"),
        ('{"a": 1,\n "a": 2}', 2, "'a' appears twice"),
        ("a:\n\tb: 1", 2, "not tabs"),
        ("é: é\nb:\n\tc: 1", 3, "not tabs"),
        ("a: 1\nacl: *\n", 2, "must be quoted"),
        ("a: [1, 2\nb: 3\n", 2, "starts on line 1"),
        ("a: 1\nb: \x00", 2, "not allowed"),
        ("a: \ud800", 1, "not allowed"),
        ("a:\u00a01\nb: 2", 2, "line 1 has a no-break space"),
        ("a: *nowhere", 1, "no complete anchor"),
        ("a: &a [*a]", 1, "no complete anchor"),
        ("a: !!python/name:len x", 1, "not supported"),
        ("a: {{ .Values.name }}", 1, "template"),
        ("a: {<<: 1}", 1, "only mappings"),
    ],
)
def test_bad_text_names_its_line_and_cause(text, line, words):
    error = refusal(text)
    assert (error.line, words in error.message) == (line, True), error


def test_a_json_file_gets_json_errors():
    error = refusal('{"a": 1,\n "b": }', "in.json")
    assert (error.line, error.message[:12]) == (2, "invalid JSON")
    assert "too many digits" in refusal(f"[{'9' * 5000}]").message


@pytest.mark.parametrize("start", ["", "--- "], ids=["json", "yaml"])
def test_depth_is_limited(start):
    assert parse_documents(start + "[" * MAX_DEPTH + "]" * MAX_DEPTH)
    assert "deeper than the limit" in refusal(start + "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1)).message
    # Some versions of libyaml stop at a limit of their own first.
    assert re.search("deeper than the limit|nesting depth", refusal(start + "[" * 200_000).message)


def test_aliases_can_add_neither_unlimited_depth_nor_size():
    def chain(width, length):
        return "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * width}]\n" for n in range(length))

    assert "deeper than the limit" in refusal(chain(1, MAX_DEPTH)).message
    assert "aliases expand" in refusal(chain(10, 9)).message


def test_lines():
    lines = Lines("---\n---\nsteps:\n  - a: 1\n  - b: |\n      text\n")
    assert lines.of([0, "steps", 1, "b"]) == 5
    assert lines.of([0, "steps", 0, "absent"]) == 4
    assert lines.before_block([0, "steps", 1, "b"]) == 5
    assert lines.before_block([0, "steps", 0, "a"]) is None
