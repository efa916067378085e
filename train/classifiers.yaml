# Stage 3: one classifier for each taxon, on frozen features. Needs the progressive extra.
architecture: one-vs-rest
backbones:  # timm's names, or such as torchvision/vgg16
  - resnet18.a1_in1k
  - resnet50.a1_in1k
  - vit_small_patch14_dinov2.lvd142m
size: 112
