name: MEMO's ResNet-26 on CIFAR-10's test set
dataset: cifar10/test
model: {name: resnet26_gn, label: ResNet-26}
method: [source, {name: memo, views: 32, lr: 5e-3}]
