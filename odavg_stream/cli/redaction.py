"""Removal of URLs from messages. A notification URL may hold a secret in any part."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePath

# `pathlib` turns "://" into ":/". A one-letter scheme is a Windows drive. Punctuation before the
# next space belongs to the message.
_AFTER_SCHEME = re.compile(r"""(?<=\w\w):/\S*?(?=['")]?[.:?]?(\s|$))""")
_QUOTED_URL = re.compile(r"""(['"])(\w\w+)://(?:\\.|(?!\1)[^\\])*\1""")  # as `repr` writes it
_PREFIX_LENGTH = 30  # messages truncate long values


def redact_urls(message: str, arguments: Iterable[str]) -> str:
    """Replace all but the scheme of each URL in `message`, which may quote command `arguments`.

    >>> redact_urls("Got unexpected extra argument (json://me:my secret@host)",
    ...             ["json://me:my secret@host"])
    'Got unexpected extra argument (json://***)'
    """
    # The pattern stops at whitespace, so whole arguments are replaced first.
    tails = {argument.partition("://")[2] for argument in arguments} - {""}
    for tail in sorted(tails, key=len, reverse=True):
        for text in tail, repr(tail)[1:-1], str(PurePath(tail)):
            message = message.replace(f"/{text}", "/")
    return _AFTER_SCHEME.sub("://***", message)


def redact_extra_arguments(message: str, arguments: Iterable[str]) -> str:
    """Redact unexpected `arguments` after --notify: a URL that lacks its scheme, or its quotes.

    >>> redact_extra_arguments("Got unexpected extra argument (secret@host)", ["--notify"])
    'Got unexpected extra argument (***)'
    """
    if match := re.fullmatch(r"(Got unexpected extra arguments?) \((.*)\)", message, re.DOTALL):
        has_notify = any(argument.startswith("--notify") for argument in arguments)
        if has_notify and not all(word.endswith("://***") for word in match[2].split()):
            return f"{match[1]} (***)"
    return message


def redact_quoted_urls(message: str, arguments: Collection[str]) -> str:
    """Redact `message` if it quotes a URL among `arguments`, or the start of one, as a bad value.

    A message that has only unquoted URLs names a server, and is unchanged.

    >>> redact_quoted_urls("no feature 'json://me:my secret@host'", ["json://me:my secret@host:80"])
    "no feature 'json://***'"
    """
    starts = re.findall(r"\w\w+://\w*", " ".join(arguments))
    if any(quote + start[:_PREFIX_LENGTH] in message for start in starts for quote in "'\""):
        return redact_urls(_QUOTED_URL.sub(r"\1\2://***\1", message), arguments)
    return message
