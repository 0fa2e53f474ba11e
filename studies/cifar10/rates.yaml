name: The learning rates that are safe
dataset: cifar10-generated
model: {name: resnet26_gn, label: ResNet-26}
protocol: continual
corruption: [gaussian_noise, motion_blur, fog, contrast] # one of each family
samples: 1500
clean_data: cifar10-generated
clean_samples: 1000
batch_size: 64
seed: [0, 1, 2, 3, 4, 5]
baseline: source
optimizer: adam
lr: [1e-4, 3e-4, 1e-3, 3e-3]
method: [source, tent, tent+pareto, tent+matched]
