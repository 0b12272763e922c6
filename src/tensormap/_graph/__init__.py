"""What can be learnt from a recording: its edges, their reasons and its paths."""
