action:
  fix_failure: 处理未通过的验证
  fix_error: 重新运行失败的调查
  run_on_npu: 在 NPU 上验证
  write_test: 新增测试
  patch_test: 适配社区用例
  file_issue: 提交 Issue
  add_entry: 补充资料条目
  decide: 人工判定
  check_existing: 核对已有工作
  none: 无需处理
verified: {passed: 通过, qualified: 有保留地通过, failed: 未通过, not_run: 未运行}
related: {true: 有关, false: 未见有关, null: 未能判定}
mark: {true: 支持, false: 不支持, no_entry: 未找到条目, unsearched: 未检索}
campaign:
  all: 全部
  added: 新增
  copy_command: 复制命令
  show_all: 显示全部
  show_largest: 只显示最大的几组
  omitted_bars: 另有 %d 组较小，未画出，但已计入图例。
  omitted_empty: 不含 %d 行没有此项结果的 API。
  omitted_absent: 不含 %d 行在该版本中不存在的 API。
  non_npu: 浅色的条不是 NPU 上的结果，未计入图例。
  no_hardware: 没有可统计的资料条目。
