name: "Table 4: mixed corruptions"
paper: table4
# EATA needs source_data=FOLDER: clean ImageNet validation images in class folders.
# DDA needs the dda extra and diffusion=FILE: OpenAI's 256x256_diffusion_uncond.pt.
dataset: imagenet-c
model: timm:resnet50_gn.a1h_in1k
batch_size: 64 # the paper gives none; this is SAR's
lr: 2.5e-4
protocol: mixed
severity: [5, 3]
method: [source, memo, dda, tent, tent+pareto, tent+paretosam, eata, sar, sar+paretosam]
solver: frank-wolfe
ng: 8
rho: 0.05
seed: [0, 1, 2, 3, 4, 5]
