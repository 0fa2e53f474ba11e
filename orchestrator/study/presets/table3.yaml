name: "Table 3: small batches"
paper: table3
batch_size: [8, 16, 32, 64]
method:
  - source
  - tent
  - tent+pareto
  - tent+paretosam
  # With few classes, SAR's recovery may fire at every step, so it is also run without.
  - {name: sar, recovery_threshold: [0.2, 0]}
  - {name: sar+paretosam, recovery_threshold: [0.2, 0]}
solver: frank-wolfe
ng: 8
rho: 0.05
seed: [0, 1, 2, 3, 4, 5]
# The paper states SGD, but its CIFAR figures look like Adam, so both are run.
# Its CIFAR-100 model is not public; a WRN-40-2 stands in.
cases:
  - {dataset: cifar10-c, model: "robustbench:Standard", optimizer: sgd, lr: 2.5e-4}
  - {dataset: cifar10-c, model: "robustbench:Standard", optimizer: adam, lr: 1e-3}
  - {dataset: cifar100-c, model: "robustbench:Hendrycks2020AugMix_WRN", optimizer: sgd, lr: 2.5e-4}
  - {dataset: cifar100-c, model: "robustbench:Hendrycks2020AugMix_WRN", optimizer: adam, lr: 1e-3}
