from pathlib import Path

import ctxcli


def test_every_possessive_group_is_atomic():
    """Before Python 3.11.5, a plain group under `*+` keeps what its last, failed repeat consumed."""
    plain = []
    for path in Path(ctxcli.__file__).parent.rglob("*.py"):
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
            opened = []
            for at, character in enumerate(line):
                if character == "(":
                    opened.append(at)
                elif character == ")" and opened:
                    start = opened.pop()
                    if line[at + 1 : at + 3] in ("*+", "++", "?+") and not line.startswith("(?>", start):
                        plain.append(f"{path.name}:{number}")
    assert not plain
