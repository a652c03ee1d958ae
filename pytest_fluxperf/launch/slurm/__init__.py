"""The executor for a Slurm cluster.

A lease is one `srun`, which starts an agent on each node. The agents say what they found there, and then run the
ordinary supervisor. Orders and answers travel over srun's standard input and output, so no secret is written to
the shared file system and no answer waits for its caches. Logs and steps are files, as on one host.

    pytest ── relay ── srun ═╦═ agent ── supervisor ── training
                             ╚═ agent ── supervisor ── training

When the input of one of these programs ends, it ends the programs to its right.
"""
