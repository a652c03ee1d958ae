"""Other revisions of a project, and other environments, made ready to run beside the working tree."""
