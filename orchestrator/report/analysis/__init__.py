"""Aggregates and statistical tests over the stored trials.

The modules share these terms:

- A *cell* is one planned trial on one corruption. A DataFrame named `cells` has one record for each.
- A *setting* is one combination of the `SETTING_COLUMNS`. Only trials of the same setting are compared.
- A *panel* holds the cells of one setting, indexed by row, corruption and unit.
- A *row* of a panel is one method with one set of options.
- A *unit* is the unit of replication: a seed, or a checkpoint if checkpoints are pooled.
"""
