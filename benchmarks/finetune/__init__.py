"""The recipe `finetune` beside what a practitioner would try first in PyTorch."""
