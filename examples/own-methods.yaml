dataset: digits-c
model: digits:group
corruption: contrast
batch_size: 16
seed: [0, 1, 2]
method:
  - tent
  - objective.py:PseudoLabel
  - {name: "objective.py:PseudoLabel+pareto", confidence: [0.3, 0.6]}
  - tent+update.py:median
  - adapter.py:Rebalance
