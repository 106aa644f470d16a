"""Seeded damage, to JSON values and to bytes. FUZZ_SCALE multiplies the number of examples in every test here."""

import os

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
ODD_VALUES = (None, True, False, 0, -1, 2**31, 2**63, 1.5, 1e300, "", " ", "1", "\0", "\N{SNOWMAN}", [], {}, [[]], [{}])


def mutate_json(value, chance, names, values=()):
    """A copy in which a few parts are missing, replaced, wrapped or added."""
    roll = chance.random()
    if roll < 0.04:
        return chance.choice([*ODD_VALUES, *values])
    if roll < 0.05:
        return chance.choice([[value], {chance.choice(names): value}])
    if isinstance(value, list):
        return [mutate_json(item, chance, names, values) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {name: mutate_json(item, chance, names, values) for name, item in value.items() if chance.random() > 0.03}
    if chance.random() < 0.3:
        copy[chance.choice(names)] = chance.choice([*ODD_VALUES, *values])
    return copy


def mutate_bytes(data, chance, pieces):
    """Half the time it is left whole, so that what lies behind the parser is reached too."""
    for _ in range(chance.choice([0, 0, 0, 1, 1, 3])):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice([0, 0, 1, 8, len(data)])
        data = data[:start] + chance.choice([b"", chance.randbytes(1), data[start:end] * 2, *pieces]) + data[end:]
    return data


def cut(data, chance):
    """Into chunks, as a network might."""
    cuts = sorted(chance.sample(range(len(data)), min(chance.choice([1, 5, 50, len(data)]), len(data))))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
