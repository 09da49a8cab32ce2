forecast:
  supported: 预测支持
  cpu: 预测交由 CPU 计算（限 CPU 支持的类型）
  partial: 预测部分重载或路径不支持
  refused: 预测不支持
  unknown: 未能预测
disagreement:
  dtype_refused: 预测支持，实测不支持
  dtype_passed: 预测不支持，实测通过
  fell_back: 预测在 NPU 上计算，实测回退到 CPU
  test_failed: 模拟运行通过，实测未通过
  test_passed: 模拟运行未通过，实测通过
