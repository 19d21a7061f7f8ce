"""Claims, rules, gates, theses, standings and regressions: plain data and functions, no pytest or torch."""
