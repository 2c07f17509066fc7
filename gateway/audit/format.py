"""The evidence format's constants, which its writer and its reader share."""

FORMAT = "checkpoint-gateway-evidence"
VERSION = 1
BLOCK_SIZE = 1024
"""A power of two, so that each block is a subtree and the blocks' roots are the leaves of the tree above them."""
