"""Vision transformers: ViT and DINOv2, in the layouts of transformers and of timm."""
