"""The configuration file: its schema, and its references to environment variables."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)

from odavg_stream.columns.times import read_duration
from odavg_stream.series.constants import DAY

DEFAULT_PORT = 8150
TOKEN_VARIABLE = "ODAVG_TOKEN"
_SECRET_KEYS = frozenset(["token", "notify", "header", "url"])
_MIN_REDACTED_LENGTH = 4  # a shorter text occurs in messages by chance
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")


def _read_seconds(value: Any, info: ValidationInfo) -> float:
    return read_duration(str(info.field_name), value)


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/"):
        raise ValueError("write a URL without a path, such as https://odavg.example.com")
    if parts.username or parts.query or parts.fragment:
        raise ValueError("leave out the user, the query and the fragment")
    return url.rstrip("/")


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise ValueError("use up to 64 letters, digits, '.', '_' and '-', with a letter first")
    return name


type Seconds = Annotated[float, BeforeValidator(_read_seconds)]


class SourceConfig(BaseModel):
    """One `[[source]]` table. Its other keys are options of `watch` or `prometheus`."""

    model_config = ConfigDict(extra="allow")

    name: Annotated[str, AfterValidator(_check_name)]
    type: Literal["file", "prometheus", "http"]

    @property
    def options(self) -> dict[str, Any]:
        """The keys other than `name` and `type`."""
        return self.model_extra or {}


class ServerConfig(BaseModel):
    """The whole file. docs/reference/server.md describes each key."""

    model_config = ConfigDict(extra="forbid")

    state: Path = Path("odavg.db")
    host: str = "127.0.0.1"
    port: int = Field(default=DEFAULT_PORT, ge=0, le=65535)
    token: str = Field(default_factory=lambda: os.environ.get(TOKEN_VARIABLE, ""), repr=False)
    external_url: Annotated[str, AfterValidator(_check_url)] | None = None
    allowed_hosts: list[str] = []
    notify: list[str] = Field(default=[], repr=False)
    retention: Seconds = 14 * DAY
    incident_retention: Seconds = 365 * DAY
    max_queue_bytes: int = Field(default=64 << 20, gt=0)
    source: list[SourceConfig] = Field(min_length=1)


class Redactor:
    """Removes the configuration's secrets from messages."""

    def __init__(self) -> None:
        self._replacements: dict[str, str] = {}

    def add_secret(self, secret: str, replacement: str = "***") -> None:
        """Replace `secret` from now on, also in the form that `repr` gives it."""
        if len(secret) >= _MIN_REDACTED_LENGTH:
            for text in secret, repr(secret)[1:-1]:
                self._replacements.setdefault(text, replacement)

    def redact_text(self, text: str) -> str:
        """Return `text` without the secrets."""
        for secret in sorted(self._replacements, key=len, reverse=True):
            text = text.replace(secret, self._replacements[secret])
        return text


def describe_setting(key: str, value: Any) -> str:
    """Return a key with its value, unless that may be a secret.

    >>> describe_setting("port", "x"), describe_setting("token", "x")
    ("port = 'x'", 'token')
    """
    return key if key in _SECRET_KEYS else f"{key} = {value!r}"


def suggest_key(key: str, known_keys: Iterable[str]) -> str:
    """Return the fix for an unknown key.

    >>> suggest_key("prot", ["host", "port"])
    'unknown key; did you mean port?'
    """
    known_keys = sorted(known_keys)
    if matches := difflib.get_close_matches(key, known_keys, 1):
        return f"unknown key; did you mean {matches[0]}?"
    return f"unknown key; use one of: {', '.join(known_keys)}"


def _expand_variables(value: Any, key: str, redactor: Redactor) -> Any:
    def read_variable(match: re.Match[str]) -> str:
        if not (text := os.environ.get(match[1])):
            raise ValueError(f"{key} refers to {match[0]}: set that environment variable")
        redactor.add_secret(text, match[0])
        return text

    if isinstance(value, dict):
        return {name: _expand_variables(item, name, redactor) for name, item in value.items()}
    if isinstance(value, list):
        return [_expand_variables(item, key, redactor) for item in value]
    if not isinstance(value, str):
        return value
    text = _VARIABLE.sub(read_variable, value)
    if key in _SECRET_KEYS and (key != "url" or "@" in text):
        redactor.add_secret(text)
    return text


def _describe_error(error: Any) -> str:
    location = error["loc"]
    prefix = f"source {location[1] + 1}: " if location[0] == "source" and location[2:] else ""
    key = location[2] if prefix else location[0]
    if key == "source":
        return "source: add a [[source]] table with a name and a type"
    if error["type"] == "missing":
        return f"{prefix}{key} is missing: add it"
    if error["type"] == "extra_forbidden":  # without the value: the key may be a misspelled token
        return f"{key}: {suggest_key(key, ServerConfig.model_fields)}"
    fix = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{prefix}{describe_setting(key, error['input'])}: {fix}"


def load_config(path: Path, redactor: Redactor) -> ServerConfig:
    """Read and validate `path`, and add its secrets to `redactor`."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
        config = ServerConfig.model_validate(_expand_variables(document, "", redactor))
    except ValidationError as error:
        raise ValueError("; ".join(map(_describe_error, error.errors()))) from None
    names = [source.name.casefold() for source in config.source]
    for source in config.source:
        if names.count(source.name.casefold()) > 1:
            raise ValueError(f"name = {source.name!r} is used twice: rename one source")
    config.state = path.parent / config.state
    return config
