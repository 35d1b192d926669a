import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from subframes import InputError
from subframes.yaml_document import Document


def read(tmp_path, text):
    (tmp_path / "a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Document(tmp_path / "a.yaml").content


words = st.text("abcxyzé_- /:#'\"", max_size=8)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**9), 10**9)
    | st.floats(allow_nan=False, allow_infinity=False)
    | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=12,
)


@given(st.dictionaries(words, values, max_size=4), st.booleans())
def test_what_pyyaml_writes_reads_back(tmp_path_factory, content, flow):
    text = yaml.safe_dump(content, default_flow_style=flow, allow_unicode=True)
    assert read(tmp_path_factory.mktemp("yaml"), text) == content


@given(st.binary(max_size=40) | st.text("ab:-[]{},&*!|>?\n\t '\"#%", max_size=30))
def test_any_file_is_read_or_refused_with_its_name(tmp_path_factory, text):
    try:
        assert isinstance(read(tmp_path_factory.mktemp("yaml"), text), dict)
    except InputError as error:
        assert "a.yaml" in str(error)


def test_scalars_mean_what_people_take_them_for(tmp_path):
    content = read(tmp_path, "{a: 1e-3, b: 2027-01-01, c: 010, d: 12:30, e: '5', f: True}")
    assert content == {"a": 0.001, "b": "2027-01-01", "c": "010", "d": "12:30", "e": "5", "f": True}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_files(tmp_path, encoding):
    assert read(tmp_path, "a: é\r\nb: 2\r\n".encode(encoding)) == {"a": "é", "b": 2}


def test_anchors_and_merges(tmp_path):
    assert read(tmp_path, "a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}")["b"] == {"p": 1, "q": 3}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", r"a.yaml:3:1: a: appears twice"),
        ("a:\n\tb: 1", r"a.yaml:2:1: .*not tabs"),
        ("", "should hold"),
        ("a: é".encode("latin-1"), "UTF-8"),
        (BOMB, "more than"),
        ("a: &a [*a]", "refers to itself"),
        ("a: " + "x" * 300_000, "larger than"),
    ],
    ids=["twice", "tab", "empty", "latin-1", "aliases", "loop", "large"],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
