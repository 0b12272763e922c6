"""`tensormap run --verify`: run a script in order and late, and compare the two runs.

In each run, `timing` decides when tasks start, and `tracing` writes a `log` of `digests`. Then
`compare` finds where the logs differ, and `verdict` says what that means.
"""
