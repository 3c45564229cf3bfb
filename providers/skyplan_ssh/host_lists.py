"""Host lists, as Slurm and pdsh write them: `gpu[01-08]`, `rack[1,3]-node[1-4]`."""

import itertools
import math
import re

MOST_HOSTS = 4096
_HINT = "Write it like gpu[01-08] or gpu[1,3,5-7]."


def _numbers(text: str, written: str) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)):
            raise ValueError(f'"{written}" is not a host list\n{_HINT}')
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if not span:
            raise ValueError(f'the range {part} in "{written}" runs backwards\n{_HINT}')
        numbers += (str(number).zfill(len(match[1])) for number in span[: max(0, MOST_HOSTS + 1 - len(numbers))])
    return numbers


def expand(written: str) -> list[str]:
    pieces = re.split(r"\[([^\[\]]*)\]", written)
    if any(letter in "[]," for piece in pieces[::2] for letter in piece):
        raise ValueError(f'"{written}" is not a host list\n{_HINT}')
    choices = [_numbers(piece, written) if index % 2 else [piece] for index, piece in enumerate(pieces)]
    if math.prod(map(len, choices)) > MOST_HOSTS:
        raise ValueError(f'"{written}" names more than {MOST_HOSTS} hosts\nCheck its ranges.')
    return ["".join(parts) for parts in itertools.product(*choices)]
