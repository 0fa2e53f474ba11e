name: The paper's settings on MEMO's ResNet-26
# Make the data first: paretotta data build torchvision:CIFAR10 --out cifar10-generated --severity 5
dataset: cifar10-generated
model: {name: resnet26_gn, label: ResNet-26}
protocol: continual
corruption: [gaussian_noise, motion_blur, fog, contrast] # one of each family
samples: 1500
clean_data: cifar10-generated
clean_samples: 1000
batch_size: 64
ng: 8
rho: 0.05
seed: [0, 1, 2, 3, 4, 5]
baseline: source
# The paper states SGD, but its CIFAR figures look like Adam, so both are run.
cases:
  - {optimizer: sgd, lr: 2.5e-4}
  - {optimizer: adam, lr: 1e-3}
method: [source, tent, tent+pareto, tent+matched, tent+paretosam, sar, sar+paretosam, eta, eta+pareto]
