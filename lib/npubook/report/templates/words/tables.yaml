column:
  item: 项目
  content: 内容
  name: 名称
  file: 文件
  lines: 行
  code: 代码
  kind: 类别
  function: 所在函数
  command: 命令
  exit_code: 退出码
  hits: 命中行数
  verdict: 判定
  reason: 理由
  resolves_to: 指向
  decided_at: 依据行
  basis: 依据
  tests: 用例
  check: 对本 API 的校验
  portability: 设备
  remarks: 备注
  scenario: 场景
  count: 用例数
  version: 版本
  path: 文档路径
  note: 限制与说明
  api: API
  status: 状态
  coverage: 社区覆盖
  outcome: 方案
  runs: 验证
  not_run: 未运行
  failed: 调查失败
  module: 模块
  hardware: 硬件
  hardware_related: 硬件相关性
  action: 下一步
  docs: 资料
  contradicted: 标 ✘ 但预测支持
  forecast_dtypes: 预测支持的数据类型
  before: 之前
  after: 之后
  changes: 变化
punctuation: {comma: "、", colon: "：", brackets: "（%s）"}
