"""Runs the suite from Python."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from dlconform.engine.session import Session
from dlconform.settings import Settings
from dlconform_reports.model import Report


def run(
    *targets: str | Path,
    partners: Sequence[str | Path] = (),
    rules: Sequence[str] = (),
    protocols: Sequence[str] = (),
    device: str = Settings.device,
    python: str | Path | None = None,
    profile: str = Settings.profile,
    seed: int = Settings.seed,
    jobs: int = Settings.jobs,
    timeout: float = Settings.timeout,
) -> Report:
    """Test each target alone and in pairs, by default every installed framework.

    The arguments are those of `dlconform run`, and a wrong one raises BadInput. This reads no
    configuration, prints nothing, and imports no framework into the calling process.
    """
    settings = Settings().updated(
        targets=targets,
        partners=partners,
        rules=rules,
        protocols=protocols,
        device=device,
        python=python or "",
        profile=profile,
        seed=seed,
        jobs=jobs,
        timeout=timeout,
    )
    return Session(settings.options()).run()
