name: "Table 1: the standard protocol"
paper: table1
dataset: imagenet-c
model: timm:resnet50_gn.a1h_in1k
batch_size: 64 # the paper gives none; this is SAR's
lr: 2.5e-4
method: [source, tent, tent+pareto, tent+paretosam, sar, sar+paretosam]
solver: frank-wolfe
ng: 8
rho: 0.05
seed: [0, 1, 2, 3, 4, 5]
