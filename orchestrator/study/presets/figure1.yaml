name: "Figure 1: conflicts between single samples and the update"
paper: figure1
# The paper names no setting for this figure; this is its Figure 3's.
dataset: cifar10-c
model: robustbench:Standard
corruption: gaussian_noise
batch_size: 64
cosines: 16
method: [tent, tent+pareto]
solver: frank-wolfe
ng: 8
rho: 0.05
seed: 0
# The paper states SGD, but its CIFAR figures look like Adam, so both are run.
cases:
  - {optimizer: sgd, lr: 2.5e-4}
  - {optimizer: adam, lr: 1e-3}
