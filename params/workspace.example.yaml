# Copy to npubook.yaml, or let `npubook init` write one. Every key is optional; see docs/workspace.md.
pytorch: ~/src/pytorch
torch_npu: ~/src/torch_npu
op_plugin: ~/src/op-plugin
cann: [~/src/ops-math, ~/src/ops-nn, ~/src/ops-cv]
versions:
  v2.7.1:
    python: ~/envs/271/bin/python
    setup: /usr/local/Ascend/ascend-toolkit/set_env.sh
    tests: ~/pytorch-2.7.1/test
  master: {ref: main}
confirm_seconds: 20
labels:
  new_test: {number: "1.2②", wording: PyTorch社区无用例或覆盖不完整，与硬件有关}
