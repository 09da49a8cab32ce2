# The programme's label for each outcome. A workspace file overrides any of them under `labels:`.
# `inferred` marks a wording that merged work implies but that no example spells out.
upstream_as_is:
  number: "1.1"
  wording: PyTorch社区已有用例，无需NPU适配
  inferred: true
patch_upstream:
  number: "1.1"
  wording: PyTorch社区已有用例，需要NPU适配
  inferred: true
issue_only:
  number: "1.2-1"
  wording: PyTorch社区无用例或覆盖不完整，纯Python且不涉及硬件
new_test:
  number: "1.2②"
  wording: PyTorch社区无用例或覆盖不完整，非纯Python或与硬件有关
  inferred: true
