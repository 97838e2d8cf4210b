"""The globs of --select."""

import re
from fnmatch import fnmatchcase

_TOKEN = re.compile(r"\[!?(?:\][^\]]*|[^\]]+)\]|.", re.DOTALL)


class Pattern:
    """A name also matches itself, whatever it holds, so that any name can be pasted."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._glob = glob = text.strip().removeprefix("./").strip("/")
        # A key has no slash, so a source's name must use up the glob as far as its last one.
        ends = [token.end() for token in _TOKEN.finditer(glob)]
        self._heads = [glob[:end] for end in ends if end > glob.rfind("/")]

    def _matches(self, name: str) -> bool:
        return name == self._glob or fnmatchcase(name, self._glob)

    def takes_all_of(self, source: str) -> bool:
        return self._matches(source) or (self._glob.endswith("*") and self._matches(f"{source}/"))

    def may_take_keys_of(self, source: str) -> bool:
        """Told from the name alone: where this is false, the source need not be scanned."""
        return any(
            self._glob.startswith(prefix) or any(fnmatchcase(prefix, h) for h in self._heads)
            for prefix in (f"{source}/", f"{source}/RUN/")
        )

    def takes_key(self, source: str, key: str) -> bool:
        """`key` is `RUN/NAME` for a value recorded once, which also goes by `NAME` alone."""
        spellings = {key, key.removeprefix("RUN/")}
        spellings |= {spelling.removesuffix(".value") for spelling in spellings}
        if key.startswith("RUN/") and self._glob == f"{source}/RUN":
            return True
        return any(self._matches(f"{source}/{spelling}") for spelling in spellings)
