"""The checks of `fluxperf doctor`. Start reading at `checklist`, which puts them in order."""
