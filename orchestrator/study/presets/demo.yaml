name: Demo
# The data is made on first use from scikit-learn's digits, and the model comes with paretotta.
dataset: digits-c
model: digits:group
# The model, the two streams and the learning rate were chosen by running source and TENT alone.
protocol: continual
cases:
  - corruption: contrast # TENT helps.
  - corruption: frost # TENT collapses.
samples: 480
batch_size: 16
optimizer: adam
lr: 3e-3 # Three times the usual rate, since a stream has only 30 batches.
method: [source, tent, tent+sam, tent+pareto, tent+matched, tent+paretosam, sar, sar+paretosam]
baseline: source
seed: [0, 1, 2, 3, 4, 5]
