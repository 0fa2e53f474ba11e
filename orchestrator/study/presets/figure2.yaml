name: "Figure 2: accuracy along a continual stream"
paper: figure2
dataset: cifar100-c
model: robustbench:Hendrycks2020AugMix_WRN # the paper's WRN-28 is not public; this is a WRN-40-2
protocol: continual
batch_size: [16, 200]
method: [tent, tent+pareto, tent+paretosam]
solver: frank-wolfe
ng: 8
rho: 0.05
seed: [0, 1, 2, 3, 4, 5]
# The paper states SGD, but its CIFAR figures look like Adam, so both are run.
cases:
  - {optimizer: sgd, lr: 2.5e-4}
  - {optimizer: adam, lr: 1e-3}
