"""The places in a project that fluxperf reads and writes. pytest and the command line both get them from here."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

RESULTS_FOLDER = "fluxperf-results"
CACHE_FOLDER = ".fluxperf-cache"


@dataclass(frozen=True)
class Folders:
    root: Path
    cases: Path | None
    baselines: Path
    cache: Path
    summaries: Path | None
    history: Path | None

    @classmethod
    def of(cls, root: Path, here: Path, ini_path: Callable[[str], Path | None]) -> "Folders":
        """Return the folders of the project at `root`, for a command that was typed in the folder `here`."""
        return cls(
            root=root,
            cases=ini_path("fluxperf_cases"),
            baselines=ini_path("fluxperf_baselines") or root / "baselines",
            cache=here / (os.environ.get("FLUXPERF_CACHE_DIR") or root / CACHE_FOLDER),
            summaries=ini_path("fluxperf_summary_dir"),
            history=ini_path("fluxperf_history"),
        )

    @property
    def results(self) -> Path:
        return self.root / RESULTS_FOLDER

    def not_cases(self, *outputs: Path) -> list[Path]:
        """Return the folders whose YAML files fluxperf wrote itself, each as it is named and with links resolved."""
        named = (self.baselines, self.results, self.cache, *outputs)
        return list(dict.fromkeys(path for folder in named for path in (folder, folder.resolve())))

    def written(self, *outputs: Path) -> list[Path]:
        """Return all the places that fluxperf writes to."""
        return [*self.not_cases(*outputs), *filter(None, (self.summaries, self.history))]
