"""A file gives the right text, or a refusal that names `source.encoding`."""

import io
import random

import pytest

from offkilter import OffkilterError
from offkilter.sources.files.text import as_text, encoding_of
from tests.sources.reading import read

WESTERN = [
    "Café",
    "Größe",
    "Åre",
    "São·João",
    "£5",
    "€3",
    "Hämeenlinna",
    "Ñ",
    "œuvre",
    "Järvenpää",
    "–",
    "m³",
    "12\xa0€",
]
ANY = [*WESTERN, "東京", "Москва", "😀", "✓", "ไทย", "مرحبا", "Łódź", "★★★"]
FOREIGN = [("cp1251", name) for name in ("Москва", "Уфа", "Казань", "ООО Ромашка")]
FOREIGN += [("shift_jis", name) for name in ("東京", "大阪", "アイス", "ｱｲｳ", "さくら", "山田商店")]
FOREIGN += [("gbk", "北京"), ("euc_kr", "서울"), ("cp1253", "Αθήνα")]


def export(*names):
    return "account,at,amount\n" + "".join(f"{name},2025-03-14,1\n" for name in names)


def test_likely_encodings_are_found():
    draw = random.Random(0)
    for encoding in ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"] * 40:
        names = draw.sample(WESTERN if encoding == "cp1252" else ANY, draw.randint(1, 3))
        text = export(*draw.choices(names, k=draw.choice([1, 2, 5, 200])))
        content = text.encode(encoding)
        assert as_text(io.BytesIO(content), encoding_of(content, None)).read() == text, (encoding, names)


@pytest.mark.parametrize(("encoding", "name"), FOREIGN)
def test_another_encoding_must_be_named(tmp_path, encoding, name):
    content = export(*["shop"] * 300, name, "shop").encode(encoding)
    for source in ({}, {"encoding": "utf-8"}):
        with pytest.raises(OffkilterError, match=r"source\.encoding"):
            read(tmp_path, content, source)
    assert read(tmp_path, content, {"encoding": encoding})[-2]["account"] == name


def test_text_beyond_what_was_sampled(tmp_path):
    start = ["a"] * 120_000
    for encoding in ("cp1252", "utf-8"):
        assert read(tmp_path, export(*start, "Café").encode(encoding))[-1]["account"] == "Café"
    with pytest.raises(OffkilterError, match=r"source\.encoding"):
        read(tmp_path, export(*start, "Москва").encode("cp1251"))


@pytest.mark.parametrize(
    ("content", "stated"),
    [
        (export("Café").encode() + "Café,2025-03-14,1\n".encode("cp1252"), None),
        (export("Café").encode("cp1252"), "utf-8"),
        (export("Café").encode("utf-8-sig"), "cp1252"),
        (export("Café").encode("utf-16"), "cp1251"),
        (export("a").encode(), "base64"),
    ],
)
def test_a_contradiction_is_refused(tmp_path, content, stated):
    with pytest.raises(OffkilterError, match=r"source\.encoding"):
        read(tmp_path, content, {"encoding": stated})
