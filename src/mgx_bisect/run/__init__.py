"""`mgx-bisect run`: finds the culprit, and then takes the steps that follow it."""
