"""Counts a step's samples from the batches that data loaders have handed out."""

from __future__ import annotations

# A script may hold this many batches of later steps. accelerate, for example, fetches one ahead.
_MOST_AHEAD = 2


class Batches:
    """The sizes of the batches that no step has used yet, for each data set."""

    def __init__(self) -> None:
        self._waiting: dict[int, list[int]] = {}
        self.doubtful: list[tuple[int, int]] = []
        """The data set and size of each batch that was fetched in a pause. It may be for an evaluation or a step."""
        self.training_sets: set[int] = set()
        """The data sets that a step has used. Until there is one, any may be the one."""

    def add(self, dataset: int, size: int) -> None:
        if self.doubtful:
            self.accept_doubtful()
        if dataset in self._waiting:
            self._waiting[dataset].append(size)
        else:
            self._waiting[dataset] = [size]

    def accept_doubtful(self) -> None:
        """Count the doubtful batches that come from the training's data sets, now that training goes on."""
        doubtful, self.doubtful = self.doubtful, []
        for dataset, size in doubtful:
            if dataset in self.training_sets or not self.training_sets:
                self.add(dataset, size)

    def forget(self, dataset: int) -> None:
        self._waiting.pop(dataset, None)

    def take(self, backwards: int) -> int:
        """Return the samples of a step that called `backward` so many times, or 0 if they are not known."""
        samples = 0
        for dataset, sizes in self._waiting.items():
            # Many batches from a new data set are a pass over it for another purpose, such as filling a cache.
            if len(sizes) > backwards + _MOST_AHEAD and dataset not in self.training_sets:
                sizes.clear()
            count = backwards
            while sizes and (count > 0 or len(sizes) > _MOST_AHEAD):
                samples += sizes.pop(0)
                count -= 1
            self.training_sets.add(dataset)
        return samples
