"""Counts a step's samples from the batches that data loaders have handed out."""

from __future__ import annotations

# A script may hold this many batches of later steps. accelerate, for example, fetches one ahead.
_MOST_AHEAD = 2


class Batches:
    """The sizes of the batches that no step has used yet, for each data set."""

    def __init__(self) -> None:
        self._waiting: dict[int, list[int]] = {}
        self._doubtful: list[tuple[int, int]] = []
        self._training_sets: set[int] = set()

    @property
    def feed_the_training(self) -> bool:
        return bool(self._training_sets)

    def is_for_training(self, dataset: int) -> bool:
        """Return whether a step has used this data set. Until a step has used one, any may be the one."""
        return dataset in self._training_sets or not self._training_sets

    def add(self, dataset: int, size: int, is_doubtful: bool) -> None:
        """Add a batch. A doubtful one was fetched during a pause, so it may be for an evaluation or the next step."""
        if is_doubtful:
            self._doubtful.append((dataset, size))
        else:
            self.accept_doubtful()
            self._waiting.setdefault(dataset, []).append(size)

    @property
    def has_doubtful(self) -> bool:
        return bool(self._doubtful)

    def accept_doubtful(self) -> None:
        """Count the doubtful batches that come from the training's data sets, now that training goes on."""
        for dataset, size in self._doubtful:
            if self.is_for_training(dataset):
                self._waiting.setdefault(dataset, []).append(size)
        self._doubtful.clear()

    def forget_doubtful(self) -> None:
        self._doubtful.clear()

    def forget(self, dataset: int) -> None:
        self._waiting.pop(dataset, None)

    def take(self, backwards: int) -> int:
        """Return the samples of a step that called `backward` so many times, or 0 if they are not known."""
        samples = 0
        for dataset, sizes in self._waiting.items():
            count = max(backwards, len(sizes) - _MOST_AHEAD)
            # Many batches from a new data set are a pass over it for another purpose, such as filling a cache.
            if count == backwards or dataset in self._training_sets:
                samples += sum(sizes[:count])
                del sizes[:count]
            else:
                sizes.clear()
            self._training_sets.add(dataset)
        return samples
