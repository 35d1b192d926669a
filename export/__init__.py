"""The PyTorch network, its training and its export. The only package that imports torch."""
