# Accuracy (%) as published in "Towards Pareto-Optimality for Test-Time Adaptation". None of it was measured here.
# A list has the 15 corruptions in their usual order, then the average. `by` names the keys that pick a block.
table1:
  - classes: 1000
    setup: {dataset: imagenet-c, model: "timm:resnet50_gn.a1h_in1k", protocol: standard, severity: 5, batch_size: 64}
    rows:
      source: [22.1, 23.0, 22.0, 19.8, 11.4, 21.5, 25.0, 40.3, 47.0, 34.0, 68.8, 36.2, 18.5, 29.2, 52.6, 31.4]
      tent: [23.8, 28.2, 25.1, 15.1, 8.0, 21.8, 22.7, 26.6, 33.1, 3.6, 69.8, 42.3, 10.8, 48.5, 54.5, 28.9]
      tent+pareto: [21.6, 24.7, 23.8, 16.4, 10.6, 22.2, 24.8, 36.5, 39.6, 14.3, 69.3, 41.6, 15.6, 45.4, 54.3, 30.7]
      tent+paretosam: [25.8, 31.5, 27.9, 14.9, 12.3, 25.3, 25.4, 37.6, 39.4, 25.1, 69.3, 43.9, 16.0, 45.8, 54.6, 33.0]
      sar: [32.1, 34.3, 33.4, 18.6, 19.3, 30.4, 30.8, 42.1, 43.2, 46.1, 70.2, 43.9, 15.7, 49.1, 55.4, 37.6]
      sar+paretosam: [41.2, 43.5, 42.5, 17.9, 20.6, 39.8, 41.2, 49.2, 47.7, 34.7, 69.1, 48.7, 31.0, 46.0, 54.0, 41.8]
table2:
  - classes: 1000
    setup: {dataset: imagenet-c, model: "timm:resnet50_gn.a1h_in1k", protocol: label-shift, severity: 5, batch_size: 64}
    stream: {imbalance_ratio: 500000, block_size: 100}
    rows:
      source: [17.9, 19.9, 17.9, 19.7, 11.3, 21.3, 24.9, 40.4, 47.4, 33.6, 69.2, 36.3, 18.7, 28.4, 52.2, 30.6]
      memo: [18.4, 20.6, 18.4, 17.1, 12.7, 21.8, 26.9, 40.7, 46.9, 34.8, 69.6, 36.4, 19.2, 32.2, 53.4, 31.3]
      tent: [2.6, 3.3, 2.7, 13.9, 7.9, 19.5, 17.0, 16.5, 21.9, 1.8, 70.5, 42.2, 6.6, 49.4, 53.7, 22.0]
      tent+pareto: [18.9, 19.8, 20.0, 14.4, 8.5, 19.3, 22.4, 34.6, 36.3, 13.5, 69.3, 41.3, 15.2, 46.4, 54.2, 28.9]
      tent+paretosam: [18.7, 19.8, 18.9, 14.5, 8.5, 18.8, 22.5, 34.8, 35.6, 14.4, 69.3, 41.1, 14.9, 45.9, 54.1, 28.8]
      eata: [27.0, 28.3, 28.1, 14.9, 17.1, 24.4, 25.3, 32.2, 32.0, 39.8, 66.7, 33.6, 24.5, 41.9, 38.4, 31.6]
      sar: [33.1, 36.5, 35.5, 19.2, 19.5, 33.3, 27.7, 23.9, 45.3, 50.1, 71.9, 46.7, 7.1, 52.1, 56.3, 37.2]
      sar+paretosam: [41.7, 43.0, 43.2, 15.4, 13.7, 40.4, 30.7, 36.2, 46.3, 44.9, 69.7, 51.7, 12.5, 53.6, 56.6, 40.0]
table3:
  - classes: 10
    by: [batch_size]
    setup: {dataset: cifar10-c, model: "robustbench:Standard", protocol: standard, severity: 5, batch_size: 8}
    rows: {source: 56.5, tent: 67.0, tent+pareto: 74.8, tent+paretosam: 74.1, sar: 64.3, sar+paretosam: 72.7}
  - classes: 10
    by: [batch_size]
    setup: {dataset: cifar10-c, model: "robustbench:Standard", protocol: standard, severity: 5, batch_size: 16}
    rows: {source: 56.5, tent: 78.6, tent+pareto: 79.6, tent+paretosam: 80.0, sar: 78.1, sar+paretosam: 79.1}
  - classes: 10
    by: [batch_size]
    setup: {dataset: cifar10-c, model: "robustbench:Standard", protocol: standard, severity: 5, batch_size: 32}
    rows: {source: 56.5, tent: 81.2, tent+pareto: 81.1, tent+paretosam: 81.3, sar: 81.1, sar+paretosam: 81.0}
  - classes: 10
    by: [batch_size]
    setup: {dataset: cifar10-c, model: "robustbench:Standard", protocol: standard, severity: 5, batch_size: 64}
    rows: {source: 56.5, tent: 81.1, tent+pareto: 81.3, tent+paretosam: 81.4, sar: 81.5, sar+paretosam: 82.0}
  - classes: 100
    by: [batch_size]
    setup: {dataset: cifar100-c, protocol: standard, severity: 5, batch_size: 8}
    unknown: [the paper's CIFAR-100 model is not public]
    rows: {source: 51.9, tent: 5.8, tent+pareto: 27.9, tent+paretosam: 21.5, sar: 4.0, sar+paretosam: 13.8}
  - classes: 100
    by: [batch_size]
    setup: {dataset: cifar100-c, protocol: standard, severity: 5, batch_size: 16}
    unknown: [the paper's CIFAR-100 model is not public]
    rows: {source: 51.9, tent: 19.4, tent+pareto: 44.4, tent+paretosam: 40.0, sar: 23.7, sar+paretosam: 47.8}
  - classes: 100
    by: [batch_size]
    setup: {dataset: cifar100-c, protocol: standard, severity: 5, batch_size: 32}
    unknown: [the paper's CIFAR-100 model is not public]
    rows: {source: 51.9, tent: 53.1, tent+pareto: 60.9, tent+paretosam: 60.7, sar: 58.9, sar+paretosam: 61.2}
  - classes: 100
    by: [batch_size]
    setup: {dataset: cifar100-c, protocol: standard, severity: 5, batch_size: 64}
    unknown: [the paper's CIFAR-100 model is not public]
    rows: {source: 51.9, tent: 66.6, tent+pareto: 67.7, tent+paretosam: 67.6, sar: 67.4, sar+paretosam: 67.5}
table4:
  - classes: 1000
    by: [severity]
    setup: {dataset: imagenet-c, model: "timm:resnet50_gn.a1h_in1k", protocol: mixed, severity: 5, batch_size: 64}
    rows:
      source: 30.6
      memo: 31.2
      dda: 35.1
      tent: 13.4
      tent+pareto: 29.1
      tent+paretosam: 29.4
      eata: 38.1
      sar: 38.3
      sar+paretosam: 39.2
  - classes: 1000
    by: [severity]
    setup: {dataset: imagenet-c, model: "timm:resnet50_gn.a1h_in1k", protocol: mixed, severity: 3, batch_size: 64}
    rows:
      source: 54.0
      memo: 54.5
      dda: 52.3
      tent: 33.1
      tent+pareto: 54.6
      tent+paretosam: 54.6
      eata: 56.1
      sar: 57.4
      sar+paretosam: 58.4
table5:
  - classes: 10
    setup: {dataset: cifar10-c, model: "robustbench:Standard", protocol: continual, severity: 5}
    unknown: [the paper gives no batch size for this table]
    rows:
      tent+sam: 65.8
      tent+paretosam (descend=mean): 66.1
      tent+paretosam (perturb=mean): 74.5
      tent+paretosam: 75.4
