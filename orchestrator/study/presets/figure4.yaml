name: "Figure 4: accuracy and time against ng"
paper: figure4
dataset: cifar100-c
model: robustbench:Hendrycks2020AugMix_WRN # the paper's WRN-28 is not public; this is a WRN-40-2
protocol: continual
batch_size: 200
method: [tent, tent+pareto]
solver: frank-wolfe
ng: [2, 4, 8, 16, 32, 64, 128, 200] # the paper's text lists none
seed: [0, 1, 2, 3, 4, 5]
# The paper states SGD, but its CIFAR figures look like Adam, so both are run.
cases:
  - {optimizer: sgd, lr: 2.5e-4}
  - {optimizer: adam, lr: 1e-3}
