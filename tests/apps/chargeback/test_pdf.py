from io import BytesIO

import pytest
from pypdf import PdfReader

from apps.chargeback.exports import pdf
from apps.chargeback.services import change_settings
from apps.common.permissions import SYSTEM
from apps.tenants.models import Tenant
from tests.apps.chargeback.books import MARCH, book, use

# By the font that must draw it.
NAMES = {
    "Armenian": "Հայաստան",
    "Arabic": "فريق البحث",
    "Bengali": "বিক্রয় বিভাগ",
    "CJK": "数据平台 データ分析 검색팀",
    "Devanagari": "हिन्दी शिक्षा",
    "Ethiopic": "ኢትዮጵያ",
    "Georgian": "საქართველო",
    "Gujarati": "ગુજરાતી",
    "Gurmukhi": "ਪੰਜਾਬੀ",
    "Hebrew": "צוות מחקר",
    "Kannada": "ಕನ್ನಡ",
    "Khmer": "ភាសាខ្មែរ",
    "Lao": "ພາສາລາວ",
    "Malayalam": "മലയാളം",
    "Myanmar": "မြန်မာ",
    "Oriya": "ଓଡ଼ିଆ",
    "Sinhala": "සිංහල",
    "Tamil": "தமிழ் கொள்கை",
    "Telugu": "తెలుగు",
    "Thai": "ฝ่ายวิจัย",
}


def first_page(name="Alpha", address=""):
    Tenant.objects.filter(slug="alpha").update(name=name)
    change_settings(SYSTEM, issuer_details=address)
    use("alpha", MARCH, 100)
    return PdfReader(BytesIO(pdf.render(book(MARCH).statements[0]))).pages[0]


def glyphs(page):
    """The numbers of those that are drawn, from the left. 0 is the box for a letter that a font lacks."""
    shown = (operands[0] for operands, operator in page.get_contents().operations if operator in (b"TJ", b"Tj"))
    parts = (part for each in shown for part in (each if isinstance(each, list) else [each]))
    codes = b"".join(part.original_bytes for part in parts if hasattr(part, "original_bytes"))
    return [int.from_bytes(codes[at : at + 2]) for at in range(0, len(codes), 2)]


def test_every_letter_of_the_common_scripts_has_a_glyph_in_a_font_that_the_file_carries(pool):
    page = first_page("Łódź Поиск Ελλάδα Việt", "\n".join(NAMES.values()))

    fonts = [font["/DescendantFonts"][0]["/FontDescriptor"] for font in page["/Resources"]["/Font"].values()]
    assert [script for script in NAMES if not any(script in font["/FontName"] for font in fonts)] == []
    assert all({"/FontFile2", "/FontFile3"} & font.keys() for font in fonts)
    assert 0 not in glyphs(page)


def test_a_script_with_no_font_gets_boxes_and_the_short_name(pool):
    page = first_page("ᏣᎳᎩ")

    assert glyphs(page).count(0) == 3
    assert "alpha" in page.extract_text()


def test_what_people_typed_is_never_run_as_markup(pool):
    typed = '#panic("x") *a* $b$ @c <d>'

    assert typed in first_page(typed).extract_text()


@pytest.mark.parametrize(
    ("text", "from_right", "language"),
    [
        ("7 צוות Acme", True, ("en", None)),
        ("Acme فريق", False, ("en", None)),
        ("数据平台", False, ("zh", "CN")),
        ("検索", False, ("ja", None)),
        ("データ分析", False, ("ja", None)),
        ("臺灣產品", False, ("zh", "TW")),
        ("검색 部", False, ("ko", None)),
    ],
)
def test_a_line_has_the_direction_and_the_letter_forms_of_its_language(text, from_right, language):
    (line,) = pdf._typed(text)

    assert (line["from_right"], (line["lang"], line["region"])) == (from_right, language)


def test_a_word_that_is_too_long_for_its_column_is_broken_and_keeps_its_order(pool):
    word = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" * 2

    text = first_page(address=word).extract_text()

    assert (word in text, word in "".join(text.split())) == (False, True)
