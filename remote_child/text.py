"""Text from a user or a child, made safe to show."""

import re

# C0 and C1 controls but tab and newline, and the marks that reorder a line.
ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Spell out whatever a terminal would act on."""
    return ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Inert text on one line, cut to `width` with an ellipsis."""
    line = inert(text[: width and width + 1]).replace("\n", "\\n").replace("\t", " ")
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def json_text(value: object, indent: int = 2) -> str:
    import msgspec  # most of a worker's subcommands start without it

    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    # JSON may leave C1 controls and direction marks raw, and a terminal would act on them.
    return ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
