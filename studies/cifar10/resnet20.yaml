name: Small batches on a BatchNorm ResNet-20
dataset: cifar10-generated
model:
  name: "pytorch_resnet_cifar10/resnet.py:resnet20"
  weights: pytorch_resnet_cifar10/pretrained_models/resnet20-12fca82f.th
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  label: ResNet-20
protocol: continual
corruption: [gaussian_noise, motion_blur, fog, contrast] # one of each family
samples: 600
seed: [0, 1, 2, 3, 4, 5]
baseline: norm
# With BatchNorm a Pareto step costs a backward pass for each group, so SGD gets fewer methods.
cases:
  - batch_size: [8, 64]
    optimizer: adam
    lr: 1e-3
    method: [source, norm, tent, tent+pareto, tent+matched, tent+paretosam, sar, sar+paretosam]
  - batch_size: 8
    optimizer: sgd
    lr: 2.5e-4
    method: [tent, tent+pareto]
