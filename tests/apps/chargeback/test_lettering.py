import re

import pytest

from apps.chargeback.exports.lettering import markup

ONE, TWO = "\u05d0\u05d1", "\u05d2\u05d3"
ENO, OWT = ONE[::-1], TWO[::-1]


def drawn(text, width=500):
    return [re.sub("<.*?>", "", line) for line in markup(text, 10, width).split("<br/>")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{ONE} {TWO}", f"{OWT} {ENO}"),
        (f"{ONE} 1,250.5% ({TWO})", f"({OWT}) 1,250.5% {ENO}"),
        (f"{ONE} Acme Ltd 7 {TWO}.", f".{OWT} Acme Ltd 7 {ENO}"),
        (f"smol on {ONE} 12 {TWO}. Provisional.", f"smol on {OWT} 12 {ENO}. Provisional."),
        # A pair of brackets runs one way, though the text changes direction after it.
        (f"{ONE} Acme (EU)", f"Acme (EU) {ENO}"),
        (f"smol on {ONE} ({TWO}).", f"smol on ({OWT}) {ENO}."),
        (f"{ONE} (Acme) Ltd", f"Ltd (Acme) {ENO}"),
        (f"Acme ({ONE}) [x", f"Acme ({ENO}) [x"),
        # Letters join the stroke that stretches a word.
        ("\u0628\u0640\u062b", "\ufe9a\u0640\ufe91"),
        # Seen, the ligature of lam and alef, and a meem that stands alone. The vowel mark goes.
        ("\u0633\u064e\u0644\u0627\u0645", "\u0645\ufefc\ufeb3"),
        ("\u0628\u062d\u062b", "\ufe9a\ufea4\ufe91"),
    ],
)
def test_hebrew_and_arabic_run_from_the_right_and_join(text, expected):
    assert drawn(text) == [expected]


def test_a_long_name_from_the_right_begins_on_its_first_line():
    assert drawn(f"{ONE} {TWO}", width=15) == [ENO, OWT]


@pytest.mark.parametrize(("text", "font"), [("検索", "Heisei"), ("データ分析", "Heisei"), ("数据平台", "STSong")])
def test_a_japanese_or_chinese_name_is_in_one_font(text, font):
    (used,) = re.findall('name="(.*?)"', markup(text, 10, 500))

    assert used.startswith(font)
