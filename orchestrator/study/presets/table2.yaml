name: "Table 2: label shift"
paper: table2
# EATA needs source_data=FOLDER: clean ImageNet validation images in class folders.
dataset: imagenet-c
model: timm:resnet50_gn.a1h_in1k
batch_size: 64 # the paper gives none; this is SAR's
lr: 2.5e-4
protocol: label-shift
method: [source, memo, tent, tent+pareto, tent+paretosam, eata, sar, sar+paretosam]
solver: frank-wolfe
ng: 8
rho: 0.05
seed: [0, 1, 2, 3, 4, 5]
