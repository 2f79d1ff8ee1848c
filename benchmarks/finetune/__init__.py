"""The recipe `finetune` beside timm's ResNet-18 in PyTorch."""
