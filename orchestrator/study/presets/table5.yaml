name: "Table 5: the two phases of ParetoSAM"
paper: table5
dataset: cifar10-c
model: robustbench:Standard
protocol: continual
batch_size: [16, 200] # the paper gives none; these are its Figure 2's
method:
  - tent+sam
  - {name: tent+paretosam, descend: mean}
  - {name: tent+paretosam, perturb: mean}
  - tent+paretosam
baseline: tent+sam
solver: frank-wolfe
ng: 8
rho: 0.05
seed: [0, 1, 2, 3, 4, 5]
# The paper states SGD, but its CIFAR figures look like Adam, so both are run.
cases:
  - {optimizer: sgd, lr: 2.5e-4}
  - {optimizer: adam, lr: 1e-3}
