"""Records what a trace of Dynamo's reads, and checks that another process would read the same.

It is for the adapters that skip a trace. Of its modules, only `needs` does not import torch.
"""
