"""The claims: rules only. What they measure comes from `fixtures/`."""
