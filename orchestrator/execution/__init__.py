"""Execution of trials, on Ray Tune or in this process.

`Executor` submits attempts to a `Backend`, retries them and stores their results. Each backend runs an attempt with a
`Worker`, which reports `AttemptEvent`s.
"""
