"""The result of `check`. These documents have no imports, so the server can read them."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True)
class Finding:
    """One violation of a rule, at a node or a tensor."""

    rule: str
    severity: Severity
    message: str
    remedy: str
    node: str | None = None
    tensor: str | None = None


@dataclass(frozen=True)
class CheckReport:
    """The findings of all rules, and the counts of errors and warnings."""

    errors: int
    warnings: int
    findings: tuple[Finding, ...]
    """In descending order of severity."""
    notes: tuple[str, ...]
    """A sentence for each input that got a default size."""
