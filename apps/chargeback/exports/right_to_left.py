"""Hebrew and Arabic for ReportLab, which draws each character as it stands and from left to right.

This is the part of Unicode's bidirectional algorithm that names and addresses need: it has no embeddings or isolates.
"""

import re
from collections import defaultdict
from collections.abc import Container
from functools import cache
from itertools import chain, groupby
from unicodedata import bidirectional, decomposition, normalize

# Letters from the left and the right, European and Arabic digits, and signs within a number and beside it.
_KINDS = {"L": "L", "R": "R", "AL": "R", "EN": "1", "AN": "2", "CS": ",", "ES": ",", "ET": "%"}
_MIRRORED = str.maketrans("()[]{}<>«»", ")(][}{><»«")
# Lam and alef are written as one.
_LETTER = re.compile("\u0644[\u0622\u0623\u0625\u0627]|.")
_TATWEEL = "\u0640"
_VOWEL_MARKS = re.compile("[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u0670]")


def occurs_in(text: str) -> bool:
    return "R" in _kinds(text)


def begins(text: str) -> bool:
    """Whether the first letter runs from right to left, which the whole paragraph then does."""
    return re.match("[^L]*R", _kinds(text)) is not None


def joined(text: str, drawable: Container[int]) -> str:
    """Gives each Arabic letter the form that its neighbours call for. Vowel marks cannot be placed, so they go."""
    letters = _LETTER.findall(_VOWEL_MARKS.sub("", text))
    forms = [_forms().get(letter, {}) for letter in letters]
    links = ["initial" in one and "final" in other for one, other in zip([{}, *forms], [*forms, {}], strict=True)]
    shown = []
    for place, letter in enumerate(letters):
        name = ("isolated", "initial", "final", "medial")[2 * links[place] + links[place + 1]]
        form = forms[place].get(name)
        shown.append(form if form and ord(form) in drawable else letter)
    return "".join(shown)


def as_drawn(line: str, *, from_right: bool) -> str:
    """Its characters from left to right. Numbers and Latin words keep their own order."""
    base = "R" if from_right else "L"
    kinds = re.sub("%*(1)(?:,?1)*%*|(2)(?:,?2)*", lambda number: (number[1] or "2") * len(number[0]), _kinds(line))
    # A number goes with the Latin word before it, and what has no direction with neighbours that agree.
    kinds = re.sub("L[^R]*", lambda run: run[0].replace("1", "L"), base + kinds + base).replace("2", "1")
    kinds = _with_brackets_paired(f" {line} ", kinds, base)
    kinds = re.sub("(?<=L)[^LR1]+(?=L)", lambda gap: "L" * len(gap[0]), kinds)
    kinds = re.sub("(?<=[R1])[^LR1]+(?=[R1])", lambda gap: "R" * len(gap[0]), kinds)
    kinds = re.sub("[^LR1]", base, kinds[1:-1])
    runs = [(run[0][0], line[run.start() : run.end()]) for run in re.finditer("L+|R+|1+", kinds)]
    drawn: list[str] = []
    for backwards, group in groupby(runs, lambda run: from_right or run[0] != "L"):
        parts = [text[::-1].translate(_MIRRORED) if kind == "R" else text for kind, text in group]
        drawn += reversed(parts) if backwards else parts
    return "".join(drawn)


def _with_brackets_paired(line: str, kinds: str, base: str) -> str:
    """Both of a pair take one direction: the paragraph's, unless all within them and the word before run against it."""
    for opening, closing in _bracket_pairs(line):
        directions = kinds.replace("1", "R")
        if within := set(directions[opening:closing]) & {"L", "R"}:
            kind = base if base in within else re.findall("[LR]", directions[:opening])[-1]
            kinds = kinds[:opening] + kind + kinds[opening + 1 : closing] + kind + kinds[closing + 1 :]
    return kinds


def _bracket_pairs(line: str) -> list[tuple[int, int]]:
    unclosed: list[int] = []
    pairs = []
    for place, char in enumerate(line):
        if char in "([{":
            unclosed.append(place)
        elif unclosed and char == line[unclosed[-1]].translate(_MIRRORED):
            pairs.append((unclosed.pop(), place))
    return sorted(pairs)


def _kinds(text: str) -> str:
    return "".join(_KINDS.get(bidirectional(char), " ") for char in text)


@cache
def _forms() -> dict[str, dict[str, str]]:
    """By letter, and then by its place in a word: Unicode's presentation forms."""
    forms: dict[str, dict[str, str]] = defaultdict(dict)
    for form in map(chr, chain(range(0xFB50, 0xFC00), range(0xFE80, 0xFEFD))):
        if place := re.match(r"<(\w+)>", decomposition(form)):
            forms[normalize("NFKC", form)][place[1]] = form
    # The stroke that stretches a word joins on both sides, and has one shape.
    forms[_TATWEEL] = dict.fromkeys(("initial", "final"), _TATWEEL)
    return dict(forms)
