"""Finds the commit, or the package, that made a case fail. Nothing here starts a run: it asks a `Lab` for them.

A point is something that can be run: a commit, or a mix of two environments. Read the modules in this order:

1. `trials` has the questions that a search asks about points, and their answers.
2. `symptoms` says how a run differs from a good one, and whether a further run differs in the same way.
3. `gauges` turns answers into evidence, and verifies a suspect on fresh runs.
4. `chain` searches a row of points. `commits` uses it along a history, and `packages` searches two environments.
5. `course` is the whole bisection: confirm, search, verify.
6. `ends`, `journal` and `report` choose the two ends, keep the answers, and describe the finding.
"""
