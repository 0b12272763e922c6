"""A graph for people and their tools: a summary, a picture, DOT, a trace and the HTML report."""
