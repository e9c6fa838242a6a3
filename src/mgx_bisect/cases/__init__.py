"""Load a case, replay it, judge the output."""
