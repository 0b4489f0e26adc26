"""What a space file's values hold is never rewritten."""

import pytest

from nas_altcalc.space.document import parse_assignment, read_document


@pytest.mark.parametrize("value", ["a,b:[1].h5", "{a:{b}", "a,\xa0b:\xa0c", "%YAML 1.1"])
def test_a_quoted_value_stays_as_it_is_written(tmp_path, value):
    (path := tmp_path / "space.yaml").write_text(f'data:\xa0"{value}"\nname: {{a:["{value}"],b:{{c: 1}}}}', "utf-8")
    assert read_document(path).tree == {"data": value, "name": {"a": [value], "b": {"c": 1}}}


def test_so_does_a_plain_one():
    assert parse_assignment("data=a,b:[1].h5") == ("data", "a,b:[1].h5")
