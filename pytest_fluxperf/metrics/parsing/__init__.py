"""The building blocks of the log readers: lines, numbers, clocks and progress bars."""
