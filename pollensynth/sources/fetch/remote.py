"""Where a dataset is published."""

import re
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from pollensynth.settings import Settings

_PAGES = {
    "figshare": "https://figshare.com/articles/dataset/_/{}",
    "zenodo": "https://zenodo.org/records/{}",
    "kaggle": "https://www.kaggle.com/datasets/{}",
    "huggingface": "https://huggingface.co/datasets/{}",
    "url": "{}",
}

Handle = Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")]  # owner/dataset


def public_address(url: str) -> str:
    """`url` without its login and its query, either of which may hold a secret."""
    return re.split(r"[?#]", re.sub(r"(^|//)[^/]*@", r"\1", url, count=1))[0]


class Remote(Settings):
    """Exactly one host, as in `Remote(zenodo=4756361, files=["*.rar"])`."""

    figshare: PositiveInt | None = None  # article id
    zenodo: PositiveInt | None = None  # record id
    kaggle: Handle | None = None
    huggingface: Handle | None = None
    url: str | None = Field(None, repr=False)  # of one archive
    files: tuple[str, ...] = ()  # globs in any case, or figshare file ids; each must match. Empty takes all

    @model_validator(mode="after")
    def _check_host(self) -> Self:
        if sum(getattr(self, host) is not None for host in _PAGES) != 1:
            raise ValueError(f"give exactly one of {', '.join(_PAGES)}")
        return self

    @property
    def host(self) -> str:
        return next(host for host in _PAGES if getattr(self, host) is not None)

    @property
    def page(self) -> str:
        """Where a person downloads it. Safe to print."""
        return public_address(_PAGES[self.host].format(getattr(self, self.host)))
