import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from django.contrib.staticfiles import finders

from apps.usage.charts.assets import SCRIPT, STYLE_HASHES, PlotlyFinder


def test_the_allowed_styles_are_those_of_the_installed_plotly():
    """After an upgrade, copy the new hash from this test's failure into STYLE_HASHES."""
    script = Path(finders.find(SCRIPT)).read_text()
    styles = ["", *re.findall(r'createElement\("style"\);[^`]{0,200}textContent=`([^`]*)`', script)]

    needed = {f"'sha256-{b64encode(sha256(style.encode()).digest()).decode()}'" for style in styles}

    assert needed == set(STYLE_HASHES)


def test_only_the_script_is_published_from_the_package():
    assert [name for name, _ in PlotlyFinder().list([])] == [SCRIPT]
    assert finders.find("widgetbundle.js") is None
