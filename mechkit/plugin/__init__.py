"""Options, subject selection, verdicts and the general fixtures. `entry` is where pytest comes in."""
