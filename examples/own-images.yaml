# Folders of naturally shifted images, named by ImageNet WNID, as in ImageNet-R. Any subset of the classes will do.
dataset: photos
model: timm:resnet18.a1_in1k
batch_size: 16
method: [source, tent, tent+pareto]
