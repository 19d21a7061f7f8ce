"""Results, baselines and their comparison, and the tables, figures and pages rendered from them."""
