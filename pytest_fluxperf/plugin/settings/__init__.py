"""Turns the command line and the ini options into the settings of one pytest run."""
