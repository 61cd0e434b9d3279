"""The coordinator's request for another round."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, ClassVar, NoReturn

from pydantic import Field

from mechtest.sites.files import Count, Digest, Document, Name, PathLike
from mechtest.sites.summaries import MAX_ROUNDS, Numbers, Question


class Request(Document):
    """What one site is asked in a later round. It holds nothing of any other site's sums.

    Attributes
    ----------
    site, plan, round
        Whom it is for, under the plan with which fingerprint, and for which round.
    rows, means
        What the site sent before, by which it can tell that its rows are still the same.
    question : Question
        The coefficients at which to weight the rows.
    """

    kind: ClassVar[str] = "request"

    site: Name
    plan: Digest
    round: Annotated[Count, Field(ge=2, le=MAX_ROUNDS)]
    rows: Count
    means: Numbers
    question: Question

    def __repr__(self) -> str:
        return f"<Request to {self.site}: round {self.round}>"


class NextRound(Mapping[str, Request]):
    """What `combine` returns when it needs another round: a `Request` for each site, by name."""

    def __init__(self, requests: Iterable[Request]) -> None:
        self._requests = {request.site: request for request in requests}

    def __getitem__(self, site: str) -> Request:
        return self._requests[site]

    def __iter__(self) -> Iterator[str]:
        return iter(self._requests)

    def __len__(self) -> int:
        return len(self._requests)

    @property
    def round(self) -> int:
        """The number of the round that is asked for."""
        return next(iter(self.values())).round

    def save(self, folder: PathLike) -> dict[str, Path]:
        """Write each site's request into a folder, and return the paths by site."""
        directory = Path(folder).expanduser()
        directory.mkdir(parents=True, exist_ok=True)
        paths = {}
        # The number keeps apart names that differ only in what a file's name cannot hold.
        for number, (site, request) in enumerate(self.items(), 1):
            stem = re.sub(r"\W+", "-", site)[:40]
            paths[site] = request.save(directory / f"request{self.round}-{number}-{stem}.json")
        return paths

    def __repr__(self) -> str:
        return (
            f"There is no result yet: the outcome's model needs round {self.round}. Send each of "
            f"the {len(self):,} sites its own request, which .save(folder) writes. Each site "
            "passes it to summarize(..., request=). Then combine the new summaries."
        )

    def __getattr__(self, name: str) -> NoReturn:
        """Tell someone who takes this for a result what it is."""
        raise AttributeError(name if name.startswith("_") else f"No {name!r}. {self!r}")
