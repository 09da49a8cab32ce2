# The APIs of the README's example. Add `versions: [v2.7.1]` to restrict the list to those versions.
apis:
  - torch.UntypedStorage.untyped
  - torch.UntypedStorage.tolist
  - Tensor.indices
