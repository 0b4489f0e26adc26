"""What the parser would let pass: an option that is given twice, and a password where a message would repeat it."""

import re
from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperGroup

from nas_altcalc.messages import InputError

_PASSWORD = re.compile(r"://[^/]*:.*@|\b(ssl)?(password|passwd|pwd)=", re.DOTALL)
_STORAGE = re.compile(r"(--set=)?search(\.storage=|=\{)")


class Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for place, (before, word) in enumerate(zip(["", *args], args, strict=False), start=1):
            if _PASSWORD.search(word) and not (_STORAGE.match(word) and (before == "--set" or word[0] == "-")):
                raise InputError(
                    f"Argument {place} holds a password, so it is not repeated here. "
                    "Only `--set search.storage=URL` takes one: check that spelling."
                )
        return super().parse_args(ctx, args)


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser keeps only the last value of an option that takes one."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter[Any](given).items():
            if times > 1 and not (option.multiple or option.is_flag):
                raise InputError(f"{option.opts[0]} is given {times} times, and takes one value. Keep one.")
        return super().parse_args(ctx, args)
