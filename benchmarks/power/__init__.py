"""How often each thesis is supported by data in which it is true: `python -m benchmarks.power`.

Each paper's module has `draw(profile, rng)`, which gives the records that its fixtures would: by role
("audited", "base", or "all" for pooled claims), then by fixture. A `NotApplicable` in a record's place is
raised, as the fixture would. `GROUPS` names the first parts of its theses' ids, if not the module's name.
"""
