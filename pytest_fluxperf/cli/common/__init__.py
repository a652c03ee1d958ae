"""What several commands share: the project, the case that is named, and the console."""
