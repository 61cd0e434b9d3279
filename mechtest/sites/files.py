"""What the files that sites and their coordinator exchange have in common."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from mechtest.errors import DataError, MechtestError


class ExchangeError(MechtestError):
    """A plan, summary or request is damaged, or does not belong with the others."""


class DisclosureError(DataError):
    """The site's rules let no summary leave. The message quotes no row."""


VERSION = 1
MAX_BYTES = 20_000_000

PathLike: TypeAlias = str | os.PathLike[str]


def _printable(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("it must be one line of printable text")
    return text


Name = Annotated[str, Field(strict=True, max_length=200), AfterValidator(_printable)]
Digest = Annotated[str, Field(strict=True, pattern="^[0-9a-f]{16}$")]
Count = Annotated[int, Field(strict=True, ge=0, le=10**12)]
# The bound leaves room to multiply and add these without overflow.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False, gt=-1e150, lt=1e150)]
Positive = Annotated[Number, Field(gt=0)]


class Part(BaseModel):
    """A frozen record with no fields but its own."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Document(Part):
    """A JSON file that starts with the name and version of its format."""

    kind: ClassVar[str]

    def to_json(self) -> str:
        """The text of the file."""
        head = {"format": f"mechtest {self.kind}", "version": VERSION}
        return _lay_out(head | self.model_dump(mode="json")) + "\n"

    def save(self, path: PathLike) -> Path:
        """Write the file, and return its path."""
        file = Path(path).expanduser()
        file.write_text(self.to_json(), encoding="utf-8")
        return file

    @classmethod
    def load(cls, source: Self | PathLike) -> Self:
        """Read and check a file. An object that is already read is returned as it is."""
        if isinstance(source, cls):
            return source
        if not isinstance(source, str | os.PathLike):
            raise ExchangeError(
                f"Expected a {cls.kind} or the path of one, not {type(source).__name__}."
            )
        where = f"The {cls.kind} file {os.fspath(source)[:300]!r}"
        content = _read_json(Path(source).expanduser(), where)
        found = content.pop("format", None) if isinstance(content, dict) else None
        if found != f"mechtest {cls.kind}":
            is_ours = found in ("mechtest plan", "mechtest summary", "mechtest request")
            actual = f"a {found}" if is_ours else "something else"
            raise ExchangeError(f"{where} holds {actual}, not a mechtest {cls.kind}.")
        version = content.pop("version", None)
        if type(version) is not int or version < 1:
            raise ExchangeError(f"{where} has no valid format version. Ask for it again.")
        if version > VERSION:
            raise ExchangeError(
                f"{where} has format version {version}, and this mechtest reads up to {VERSION}. "
                "Upgrade mechtest."
            )
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise ExchangeError(f"{where} is not valid: {faults(error)}") from None


def faults(error: ValidationError) -> str:
    """The first few things that are wrong, each with its place."""
    found = [
        (".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, "))
        for each in error.errors()[:3]
    ]
    return "; ".join(f"{place}: {fault}" if place else fault for place, fault in found) + "."


def digest(content: Any) -> str:
    """A name for some JSON content, whatever its layout and the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _read_json(file: Path, where: str) -> Any:
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ExchangeError(f"{where} cannot be read: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise ExchangeError(f"{where} is over the limit of {MAX_BYTES:,} bytes.")
    try:
        return json.loads(raw, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ExchangeError(
            f"{where} is not complete JSON ({error}). It was cut short or altered: ask for it "
            "again, as an attachment."
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Otherwise a person could approve the first formula in a file, and the second would run.
    content = dict(pairs)
    if len(content) < len(pairs):
        raise ValueError("a field appears twice")
    return content


def _lay_out(value: Any, indent: str = "") -> str:
    """JSON for people to read: a line for each field, and for each row of a table."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{_lay_out(key)}: {_lay_out(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list):
        return "[\n" + ",\n".join(inner + _lay_out(row) for row in value) + f"\n{indent}]"
    # Escaping all but ASCII keeps the file intact under any editor's or mail system's encoding.
    return json.dumps(value, allow_nan=False)
