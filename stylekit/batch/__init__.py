"""The `stylize` command as a batch of jobs: input discovery, planning, scheduling and execution."""
