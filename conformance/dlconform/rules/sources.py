"""The documents that rules cite."""

from __future__ import annotations

from dataclasses import dataclass

from dlconform.adapter import BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE, TABLE
from dlconform.protocols.registry import PROTOCOLS
from dlconform.scenario.faults import Level

_ARRAY_API = "https://data-apis.org/array-api/2025.12/API_specification/generated/array_api"


@dataclass(frozen=True)
class Source:
    document: str
    #: The section, and the version from which it says so.
    section: str
    url: str
    protocols: tuple[str, ...]
    #: Where it bears out less than the rule's own level.
    level: Level | None = None

    @property
    def is_array_api(self) -> bool:
        return self.url.startswith(_ARRAY_API)

    def __str__(self) -> str:
        return f"{self.document}, {self.section}" if self.section else self.document


def header(section: str, since: str = "0.2") -> Source:
    url = "https://github.com/dmlc/dlpack/blob/main/include/dlpack/dlpack.h"
    return Source("dlpack.h", f"{section} (since {since})", url, (DLPACK, TABLE))


def python_spec(section: str) -> Source:
    url = f"https://dmlc.github.io/dlpack/latest/python_spec.html#{section.lower()}"
    return Source("DLPack Python specification", section, url, (DLPACK, TABLE))


def array_api(function: str, section: str, since: str = "2023.12") -> Source:
    page = "from_dlpack" if function == "from_dlpack" else f"array.{function}"
    where = f"`{function}`: {section} (since {since})"
    return Source("Array API standard", where, f"{_ARRAY_API}.{page}.html", (DLPACK,))


ASARRAY_COPY = Source(
    "Array API standard",
    "`asarray`: copy (since 2021.12)",
    f"{_ARRAY_API}.asarray.html",
    (BUFFER,),
)


def array_interface(entry: str) -> Source:
    url = "https://numpy.org/doc/stable/reference/arrays.interface.html"
    return Source("NumPy array interface version 3", entry, url, (INTERFACE,))


def cuda_interface(section: str, level: Level | None = None) -> Source:
    url = "https://nvidia.github.io/numba-cuda/user/cuda_array_interface.html"
    return Source("CUDA array interface", section, url, (CUDA_INTERFACE,), level)


def interfaces(entry: str) -> tuple[Source, Source]:
    """Cite an entry that means the same in both array interfaces."""
    return array_interface(entry), cuda_interface(entry)


def pep_3118(section: str) -> Source:
    return Source("PEP 3118", section, "https://peps.python.org/pep-3118/", (BUFFER,))


#: Stands in wherever a `must` or `should` rule runs on a protocol that none of its sources covers.
RECOMMENDATION = Source("dlconform's own recommendation", "", "", tuple(PROTOCOLS), "should")
NO_SOURCE = Source("No specification forbids it", "", "", tuple(PROTOCOLS))
