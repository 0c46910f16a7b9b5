import pytest

from torchbgs.cli.config import compose_config
from torchbgs.cli.overrides import quote_value, read_overrides

NESTED = "defaults:\n  - override /model: gmm\nmodel:\n  history: 7\nstride: 2\n"


@pytest.mark.parametrize("text", ["a, b=[1] é.png", "2024_01_02", "it's ${x}", "C:\\new\\${y}\\", "null"])
def test_quoted_text_stays_text(text):
    assert compose_config("segment", [f"roi={quote_value(text)}"]).roi == text


@pytest.mark.parametrize(
    "text",
    [
        NESTED,
        "\ufeff" + NESTED.replace("\n", "\r\n"),
        NESTED.replace("  ", "\t").replace(": ", ":\t"),
        "model: gmm\nmodel.history: 7\nstride: 2",
        "model:\n  history: 7\n  _target_: torchbgs.GMM\nstride: 2",
    ],
)
def test_yaml_variants(tmp_path, text):
    (tmp_path / "a.yaml").write_bytes(text.encode())
    expected = compose_config("segment", ["model=gmm", "model.history=7", "stride=2"])
    assert compose_config("segment", read_overrides(tmp_path / "a.yaml")) == expected


@pytest.mark.parametrize(
    "text",
    [
        "model:\n  _target_: builtins.print",
        "trainer._target_: builtins.print",
        "trainer:\n  callbacks: [{_target_: builtins.print}]",
        "hydra:\n  searchpath: [pkg://this]",
        "stride: !!python/object/apply:builtins.print [1]",
        "stride: [",
        "stride: 2\nstride: 3",
        "- stride",
        "42",
        "a: &a [1, 1]\nb: [*a, *a]",
    ],
)
def test_file_that_names_code_or_is_malformed_is_rejected(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ValueError, match=r"a\.yaml"):
        read_overrides(tmp_path / "a.yaml")


def test_utf_16_is_rejected_with_the_required_encoding(tmp_path):
    (tmp_path / "a.yaml").write_text(NESTED, "utf-16")
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read_overrides(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("line", "override"),
    [
        ("start: 010", "start=10"),
        ("start: 009", "start=9"),
        ("start: 00", "start=0"),
        ("start: 010.5", "start=10.5"),
        ("threshold: -010", "threshold=-10"),
        ("shape: [01, 0240, 0320]", "shape=[1,240,320]"),
        ("end: 1:30", "end=90"),
        ("downscale: 2:1", "downscale='2:1'"),
        ("roi: '010'", "roi='010'"),
        ("roi: 010.png", "roi='010.png'"),
    ],
)
def test_numbers_are_decimal(tmp_path, line, override):
    (tmp_path / "a.yaml").write_text(line)
    assert read_overrides(tmp_path / "a.yaml") == [override]
