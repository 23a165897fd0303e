"""The operations on a device that alignkit has no kernels for.

Only the first and last stages of an operation see all V classes. PyTorch's own operations run those on the device,
and the sweep between them is offloaded to the CPU back end:

    logits --condense--> a few classes a node --the ordinary call on the host--> their gradient --spread--> gradient

A condensed row holds the classes that the node's arcs read, and one more class that stands for all the rest. It has
the same softmax at those classes, so the host gives the same loss and the same paths under every option.
"""
