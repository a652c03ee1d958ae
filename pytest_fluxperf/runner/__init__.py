"""Takes a case along the whole line, from its file to its result.

    Case ─▶ Variant ─▶ Lease ─▶ Run ─▶ MeasuredRun ─▶ Verdict ─▶ Result

Read the modules in this order:

1. `variant` prepares a Case, which gives a Variant.
2. `lease_runner` takes a Lease, starts a Run of a Variant on it, and returns a MeasuredRun. It knows no baseline.
3. `gated` is the policy that gates a case or records it. It asks the lease runner for runs, has `gate.judge` give
   a Verdict on each, and makes the Result.
4. `parts` gates each part of a case with that same policy. `warm_program` is its adapter: it makes each part of a
   program that stays loaded look like a run.
5. `paired` compares two variants, and `bisect` searches many. `ungated` is `fluxperf run`.
6. `explaining` takes a trace after the verdict, through `traced`.

`options` and `budget` hold what the user has asked of these policies.
"""
